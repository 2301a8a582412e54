package provider

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"
)

// callPolicy has a call wait for a connection, and tries it three times, about a second apart, while it is Unavailable.
const callPolicy = `{"methodConfig": [{"name": [{}], "waitForReady": true, "retryPolicy": {
	"maxAttempts": 3, "initialBackoff": "1s", "maxBackoff": "10s", "backoffMultiplier": 1.1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`

// Driver calls providers as one run of the Secrets Store driver does. For each
// it takes the first path that exists, dead or not, keeps that for good, and
// leaves reconnecting to gRPC's defaults.
type Driver struct {
	dirs []string

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

// NewDriver returns a driver that searches dirs in order. Close releases it.
func NewDriver(dirs ...string) *Driver {
	return &Driver{dirs: dirs, conns: map[string]*grpc.ClientConn{}}
}

// Client returns the cached client for a provider.
func (d *Driver) Client(name string) (v1alpha1.CSIDriverProviderClient, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if conn := d.conns[name]; conn != nil {
		return v1alpha1.NewCSIDriverProviderClient(conn), nil
	}
	for _, dir := range d.dirs {
		path := filepath.Join(dir, name+".sock")
		if _, err := os.Stat(path); err != nil {
			continue
		}
		conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultServiceConfig(callPolicy))
		if err != nil {
			return nil, err
		}
		d.conns[name] = conn
		return v1alpha1.NewCSIDriverProviderClient(conn), nil
	}
	return nil, fmt.Errorf("provider %s: %w", name, os.ErrNotExist)
}

// Ask makes a call, and returns the Path of the provider that answered.
func (d *Driver) Ask(ctx context.Context, name string) (string, error) {
	client, err := d.Client(name)
	if err != nil {
		return "", err
	}
	reply, err := client.Version(ctx, &v1alpha1.VersionRequest{})
	return reply.GetRuntimeName(), err
}

// AwaitStuck calls until a call runs out of time because the cached path cannot be
// dialled, and returns nil. It fails if the provider answers.
func (d *Driver) AwaitStuck(ctx context.Context, name string) error {
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		from, err := d.Ask(call, name)
		cancel()
		switch {
		case err == nil:
			return fmt.Errorf("the driver is not stuck: %s answered", from)
		case status.Code(err) != codes.DeadlineExceeded:
			return err
		case strings.Contains(err.Error(), "dial unix"): // and not a mere pause between two attempts
			return nil
		}
	}
	return ctx.Err()
}

// Close ends the driver's run.
func (d *Driver) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.conns {
		_ = conn.Close() // fails only if it is closed already
	}
}
