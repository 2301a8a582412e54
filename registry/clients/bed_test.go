package clients

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const waitLimit = 20 * time.Second

// bed is two socket directories, and a record of what a cache says of them.
type bed struct {
	t             *testing.T
	ctx           context.Context
	root          string
	first, second string // the paths of the provider "vault"

	mu      sync.Mutex
	events  []event.Event
	answers []string
}

func newBed(t *testing.T) *bed {
	t.Helper()
	before := goleak.IgnoreCurrent()
	root, err := os.MkdirTemp("", "clients") // t.TempDir can be too long for a socket
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*waitLimit)
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, os.RemoveAll(root))
		goleak.VerifyNone(t, before)
	})
	return &bed{t: t, ctx: ctx, root: root, first: root + "/first/vault.sock", second: root + "/second/vault.sock"}
}

// options never polls, so that only events can explain what is noticed.
func (b *bed) options() Options {
	return Options{
		Dirs:         []string{filepath.Dir(b.first), filepath.Dir(b.second)},
		PollInterval: time.Hour,
		Events: func(e event.Event) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.events = append(b.events, e)
		},
		OnAnswer: func(name string) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.answers = append(b.answers, name)
		},
	}
}

func (b *bed) idle(c *Cache) *Cache {
	b.t.Cleanup(c.Close)
	return c
}

func (b *bed) run(c *Cache) *Cache {
	b.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	b.t.Cleanup(func() {
		cancel()
		assert.NoError(b.t, <-done)
	})
	select {
	case <-c.Started():
	case <-b.ctx.Done():
		b.t.Fatal("the cache did not start")
	}
	return c
}

func (b *bed) provider(path string) *provider.Provider {
	b.t.Helper()
	p, err := provider.Start(path)
	require.NoError(b.t, err)
	b.t.Cleanup(p.Kill)
	return p
}

// listen returns a socket at which nobody accepts yet, as a stopped process's is.
func (b *bed) listen(path string) *countingListener {
	b.t.Helper()
	require.NoError(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(b.t, err)
	listener.SetUnlinkOnClose(false)
	b.t.Cleanup(func() { _ = listener.Close() })
	return &countingListener{Listener: listener}
}

// bind makes a socket's file, and returns the function that makes it listen.
func (b *bed) bind(path string) func() net.Listener {
	b.t.Helper()
	require.NoError(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(b.t, err)
	require.NoError(b.t, syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}))
	return func() net.Listener {
		file := os.NewFile(uintptr(fd), path)
		require.NoError(b.t, syscall.Listen(fd, 8))
		listener, err := net.FileListener(file)
		require.NoError(b.t, err)
		require.NoError(b.t, file.Close())
		return listener
	}
}

func (b *bed) get(c *Cache, name string) *Conn {
	b.t.Helper()
	client, err := c.Get(b.ctx, name)
	require.NoError(b.t, err)
	return client
}

// who returns the path of the provider that answers a call.
func (b *bed) who(client *Conn) string {
	b.t.Helper()
	path, err := askVersion(b.ctx, client)
	require.NoError(b.t, err)
	return path
}

func askVersion(ctx context.Context, client *Conn, opts ...grpc.CallOption) (string, error) {
	reply, err := v1alpha1.NewCSIDriverProviderClient(client).Version(ctx, &v1alpha1.VersionRequest{}, opts...)
	return reply.GetRuntimeName(), err
}

// mountInFlight returns once a call has reached p, which it makes hang.
func (b *bed) mountInFlight(client *Conn, p *provider.Provider) <-chan error {
	b.t.Helper()
	p.Hang()
	result := make(chan error, 1)
	go func() {
		_, err := v1alpha1.NewCSIDriverProviderClient(client).Mount(b.ctx, &v1alpha1.MountRequest{})
		result <- err
	}()
	b.until(func() bool { return p.Calls().Mount == 1 })
	return result
}

func (b *bed) until(condition func() bool) {
	b.t.Helper()
	require.Eventually(b.t, condition, waitLimit, time.Millisecond)
}

func (b *bed) awaitStatus(c *Cache, name, socket string, up bool) {
	b.t.Helper()
	b.until(func() bool {
		return slices.ContainsFunc(c.List(), func(s Status) bool { return s.Name == name && s.Socket == socket && s.Up == up })
	})
}

func (b *bed) awaitWaiter(c *Cache, name string) {
	b.t.Helper()
	b.until(func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		e := c.entries[name]
		return e != nil && e.waiters > 0 && !e.scanning
	})
}

func (b *bed) awaitAnswers(names ...string) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		b.mu.Lock()
		defer b.mu.Unlock()
		assert.Equal(t, names, b.answers)
	}, waitLimit, time.Millisecond)
}

func (b *bed) seen() []event.Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.events)
}

func (b *bed) seenNames() (names []string) {
	for _, e := range b.seen() {
		names = append(names, event.Name(e))
	}
	return names
}

func vaultAt(socket string) event.Provider { return event.Provider{Name: "vault", Socket: socket} }

// countingListener counts the connections that it accepted, and those still open.
type countingListener struct {
	net.Listener
	accepted, open atomic.Int32
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.accepted.Add(1)
	l.open.Add(1)
	return closeReporter{conn.(*net.UnixConn), sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

func (b *bed) countedProvider(path string) (*provider.Provider, *countingListener) {
	listener := b.listen(path)
	p := provider.Serve(listener, path)
	b.t.Cleanup(p.Kill)
	return p, listener
}
