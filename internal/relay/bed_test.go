package relay

import (
	"context"
	"io/fs"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// bed is two provider directories and the relay's, with the paths of the provider "vault" in each.
type bed struct {
	t                      testing.TB
	ctx                    context.Context
	root                   string
	first, second, relayed string
	opts                   clients.Options
	wait                   time.Duration
	events                 chan event.Event
}

func newBed(t testing.TB) *bed {
	t.Helper()
	root, err := os.MkdirTemp("", "relay") // t.TempDir can be too long for a socket
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, os.RemoveAll(root))
	})
	for _, dir := range []string{"/first", "/second", "/relay"} {
		require.NoError(t, os.Mkdir(root+dir, 0o700))
		require.NoError(t, os.Chmod(root+dir, 0o755))
	}
	return &bed{
		t: t, ctx: ctx, root: root,
		first: root + "/first/vault.sock", second: root + "/second/vault.sock", relayed: root + "/relay/vault.sock",
		opts:   clients.Options{Dirs: []string{root + "/first", root + "/second"}, PollInterval: time.Hour},
		wait:   time.Hour,
		events: make(chan event.Event, 16),
	}
}

// start runs a relay, and returns the function that ends it cleanly.
func (b *bed) start() (stop func()) {
	b.t.Helper()
	providers := clients.NewProviders(b.opts)
	relay, err := New(b.root+"/relay", providers, nil, func(e event.Event) { b.events <- e })
	require.NoError(b.t, err)
	relay.grace, relay.wait = time.Hour, b.wait
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(b.t, providers.Run(context.Background())) })
	running.Go(func() {
		defer providers.Close()
		assert.NoError(b.t, relay.Run(ctx))
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	b.t.Cleanup(stop)
	<-relay.Started()
	return stop
}

func (b *bed) provider(path string) *provider.Provider {
	b.t.Helper()
	p, err := provider.Start(path)
	require.NoError(b.t, err)
	b.t.Cleanup(p.Kill)
	return p
}

// driver is a client as an unmodified driver has it: bound to one path.
type driver struct {
	v1alpha1.CSIDriverProviderClient
	conn *grpc.ClientConn
}

func (b *bed) dial(path string) driver {
	b.t.Helper()
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32<<20)))
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	return driver{v1alpha1.NewCSIDriverProviderClient(conn), conn}
}

// who returns the path of the provider that answers.
func (b *bed) who(d driver) string {
	reply, err := d.Version(b.ctx, &v1alpha1.VersionRequest{})
	require.NoError(b.t, err)
	return reply.GetRuntimeName()
}

// mount returns once the relay has taken up a Mount call, and then gives its result.
func (b *bed) mount(d driver) <-chan error {
	b.t.Helper()
	stream, err := d.conn.NewStream(b.ctx, &grpc.StreamDesc{}, "/v1alpha1.CSIDriverProvider/Mount")
	require.NoError(b.t, err)
	require.NoError(b.t, stream.SendMsg(&v1alpha1.MountRequest{}))
	// gRPC itself refuses a malformed name, and a connection's calls are read in order.
	require.Error(b.t, d.conn.Invoke(b.ctx, "malformed", &v1alpha1.VersionRequest{}, &v1alpha1.VersionResponse{}))
	result := make(chan error, 1)
	go func() { result <- stream.RecvMsg(&v1alpha1.MountResponse{}) }()
	return result
}

func (b *bed) until(condition func() bool) {
	b.t.Helper()
	require.Eventually(b.t, condition, 20*time.Second, time.Millisecond)
}

func modeOf(path string) fs.FileMode {
	file, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	return file.Mode()
}

func (b *bed) awaitSocket(path string) {
	b.t.Helper()
	b.until(func() bool { return modeOf(path).Type() == fs.ModeSocket })
}

func (b *bed) requireLink(path, want string) {
	b.t.Helper()
	target, err := os.Readlink(path)
	require.NoError(b.t, err)
	require.Equal(b.t, want, target)
}
