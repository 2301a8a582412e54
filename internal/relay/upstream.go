package relay

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry/clients"
)

// providerWait is how long a call waits for a provider that is away. The Secrets
// Store driver tries a call three times, and kubelet gives it two minutes in
// all, so our error reaches the pod's events before kubelet's deadline does.
const providerWait = 20 * time.Second

// upstream is the way to a provider, wherever it is at the time of the call.
type upstream struct {
	providers *clients.Cache
	name      string
	// Calls wait for an absent provider no longer than wait, and only until running ends.
	wait    time.Duration
	running context.Context
	budget  *forward.Budget
}

// NewStream implements grpc.ClientConnInterface.
func (u upstream) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	deadline := time.Now().Add(u.wait)
	for {
		conn, err := u.await(ctx, deadline)
		if err != nil {
			return nil, err
		}
		stream, err := conn.NewStream(ctx, desc, method, withoutWaiting(opts)...)
		// Unavailable says here that the provider went again before anything was sent.
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			return stream, err
		}
	}
}

// Invoke implements grpc.ClientConnInterface.
func (u upstream) Invoke(ctx context.Context, method string, args, reply any, opts ...grpc.CallOption) error {
	conn, err := u.await(ctx, time.Now().Add(u.wait))
	if err != nil {
		return err
	}
	return conn.Invoke(ctx, method, args, reply, withoutWaiting(opts)...)
}

// withoutWaiting keeps a client from Await from starting a second wait, which would have no limit.
func withoutWaiting(opts []grpc.CallOption) []grpc.CallOption {
	return append(slices.Clip(opts), grpc.WaitForReady(false))
}

func (u upstream) await(call context.Context, deadline time.Time) (*clients.Conn, error) {
	ctx, cancel := context.WithDeadline(call, deadline)
	defer cancel()
	defer context.AfterFunc(u.running, cancel)()
	conn, err := u.providers.Await(ctx, u.name)
	switch {
	case err == nil:
		return conn, nil
	case call.Err() != nil:
		return nil, status.Errorf(status.FromContextError(call.Err()).Code(), "csi-medic: provider %q does not answer; %s", u.name, u.lookedAt())
	case time.Now().Before(deadline):
		return nil, status.Errorf(codes.Unavailable, "csi-medic is stopping, and provider %q does not answer; %s", u.name, u.lookedAt())
	default:
		return nil, status.Errorf(codes.Unavailable, "csi-medic: provider %q has not answered in %v; %s; check the provider's pod on this node",
			u.name, u.wait, u.lookedAt())
	}
}

func (u upstream) lookedAt() string {
	paths := u.providers.Dirs()
	for i, dir := range paths {
		paths[i] = filepath.Join(dir, u.name+".sock")
	}
	return "looked at " + strings.Join(paths, ", ")
}
