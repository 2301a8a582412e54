package providers

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
	mock "github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const waitLimit = 30 * time.Second

// bed is two provider directories, with the path of the provider "vault" in each.
type bed struct {
	t        *testing.T
	ctx      context.Context
	root     string
	old, new string
	// These apply to the monitors that start from now on.
	cache  clients.Options
	opts   Options
	settle time.Duration
}

func newBed(t *testing.T) *bed {
	t.Helper()
	t.Parallel()
	root, err := os.MkdirTemp("", "providers") // t.TempDir can be too long for a socket
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 3*waitLimit)
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, os.RemoveAll(root))
	})
	for _, dir := range []string{"/old", "/new"} {
		require.NoError(t, os.Mkdir(root+dir, 0o700))
		require.NoError(t, os.Chmod(root+dir, 0o755))
	}
	return &bed{
		t: t, ctx: ctx, root: root, old: root + "/old/vault.sock", new: root + "/new/vault.sock",
		cache:  clients.Options{Dirs: []string{root + "/old", root + "/new"}, PollInterval: time.Hour, SkipStandIns: true},
		opts:   Options{StateDir: root + "/state", Serve: true, DriverSocket: root + "/csi.sock"},
		settle: 20 * time.Millisecond,
	}
}

// inEitherOrder runs a test with the old directory as the monitor's first, and as its second.
func inEitherOrder(t *testing.T, test func(*testing.T, *bed)) {
	t.Parallel()
	t.Run("old first", func(t *testing.T) { test(t, newBed(t)) })
	t.Run("new first", func(t *testing.T) {
		b := newBed(t)
		slices.Reverse(b.cache.Dirs)
		test(t, b)
	})
}

// monitor is a tracker with its cache.
type monitor struct {
	*Tracker
	b    *bed
	stop func()

	mu     sync.Mutex
	events []event.Event
}

func (b *bed) start() *monitor {
	b.t.Helper()
	m := &monitor{b: b}
	cacheOpts, opts := b.cache, b.opts
	opts.Events = func(e event.Event) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.events = append(m.events, e)
	}
	cacheOpts.Events = opts.Events
	opts.Cache = clients.NewProviders(cacheOpts)
	var err error
	m.Tracker, err = New(opts)
	require.NoError(b.t, err)
	m.settle = b.settle
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(b.t, opts.Cache.Run(context.Background())) })
	running.Go(func() {
		defer opts.Cache.Close()
		m.Run(ctx)
	})
	m.stop = func() {
		cancel()
		running.Wait()
	}
	b.t.Cleanup(m.stop)
	<-m.Started()
	return m
}

func logged[E event.Event](m *monitor) (found []E) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.events {
		if e, ok := e.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

// awaitOld waits until exactly these old sockets are listed.
func (m *monitor) awaitOld(want ...OldSocket) {
	m.b.t.Helper()
	require.EventuallyWithT(m.b.t, func(t *assert.CollectT) { assert.Equal(t, want, m.OldSockets()) }, waitLimit, time.Millisecond)
}

// awaitSeen waits until the tracker itself has taken in that vault is up, or down, at path.
func (m *monitor) awaitSeen(path string, up bool) {
	m.b.t.Helper()
	m.b.until(func() bool {
		m.Tracker.mu.Lock()
		defer m.Tracker.mu.Unlock()
		p := m.providers["vault"]
		return p != nil && p.Socket == path && p.downSince.IsZero() == up
	})
}

// lookAgain makes a pass for which every path has settled, so that what it leaves undone is never done.
func (m *monitor) lookAgain() { m.reconcile(m.b.ctx, 0) }

func served(path string) OldSocket { return OldSocket{Provider: "vault", Path: path, Served: true} }

func unserved(path string) OldSocket {
	return OldSocket{Provider: "vault", Path: path, Detail: remedies}
}

func (b *bed) provider(path string) *mock.Provider {
	b.t.Helper()
	p, err := mock.Start(path)
	require.NoError(b.t, err)
	b.t.Cleanup(p.Kill)
	return p
}

// moved returns a monitor that has seen vault leave the old path cleanly, and the provider at the new one.
func (b *bed) moved() (*monitor, *mock.Provider) {
	b.t.Helper()
	p := b.provider(b.old)
	m := b.start()
	p.Stop()
	p = b.provider(b.new)
	if b.opts.Serve {
		m.awaitOld(served(b.old))
	} else {
		m.awaitOld(unserved(b.old))
	}
	return m, p
}

// driver prefers the old directory.
func (b *bed) driver() *mock.Driver {
	d := mock.NewDriver(filepath.Dir(b.old), filepath.Dir(b.new))
	b.t.Cleanup(d.Close)
	return d
}

func (b *bed) requireAnswer(d *mock.Driver, from string) {
	b.t.Helper()
	path, err := d.Ask(b.ctx, "vault")
	require.NoError(b.t, err)
	require.Equal(b.t, from, path)
}

func (b *bed) requireStuck(d *mock.Driver) {
	b.t.Helper()
	require.NoError(b.t, d.AwaitStuck(b.ctx, "vault"))
}

func (b *bed) until(condition func() bool) {
	b.t.Helper()
	require.Eventually(b.t, condition, waitLimit, time.Millisecond)
}

func (b *bed) awaitStandIn(path string) {
	b.t.Helper()
	b.until(func() bool { return socket.HasStandIn(path) })
}

// requireFiles checks all that lies in the directory of path, hidden files included.
func (b *bed) requireFiles(path string, want ...string) {
	b.t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(b.t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	require.Equal(b.t, want, names)
}

func (b *bed) lstat(path string) os.FileInfo {
	b.t.Helper()
	file, err := os.Lstat(path)
	require.NoError(b.t, err)
	return file
}
