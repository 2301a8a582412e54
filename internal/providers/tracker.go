package providers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// settleTime is how long an old path must stay as it is before it is served or
// reported. A provider that starts removes what lies at its path and then binds,
// and would fail if we took the path in between.
const settleTime = time.Second

// Options configures a Tracker.
type Options struct {
	// Cache finds the providers. It must have SkipStandIns.
	Cache    *clients.Cache
	Budget   *forward.Budget
	StateDir string
	// Serve turns on serving old sockets. Without it they are only reported.
	Serve bool
	// Moved names providers that may have left any of the directories without a trace.
	Moved []string
	// DriverSocket is the Secrets Store driver's own socket, which it makes anew when it starts.
	DriverSocket string
	Events       event.Sink
}

// OldSocket is a path that a provider has left. It is listed while the provider answers at another.
type OldSocket struct {
	Provider string `json:"provider"`
	Path     string `json:"path"`
	// Served is false if a driver that was using the path is stuck. Detail then says why, and what to do.
	Served bool   `json:"served"`
	Detail string `json:"detail,omitempty"`
}

// Tracker follows the cache's providers.
type Tracker struct {
	opts     Options
	dirs     directories
	settle   time.Duration
	started  chan struct{}
	draining sync.WaitGroup
	// listed is apart from mu, so that a status waits for nothing.
	listed atomic.Pointer[[]OldSocket]

	mu        sync.Mutex
	providers map[string]*provider
}

// New has the cache list the providers that earlier runs knew. Call it before the cache runs.
// It fails only for a name in opts.Moved that no provider can have.
func New(opts Options) (*Tracker, error) {
	t := &Tracker{
		opts: opts, dirs: opts.Cache.Dirs(), settle: settleTime,
		started: make(chan struct{}), providers: map[string]*provider{},
	}
	t.listed.Store(new([]OldSocket))
	for _, name := range opts.Moved {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	t.restore()
	return t, nil
}

func checkName(name string) error {
	if found, ok := clients.ProviderOf(name + ".sock"); !ok || found != name {
		return fmt.Errorf("%q is not a provider's name, which has 1 to 30 letters, digits, dashes and underscores", name)
	}
	return nil
}

// Started returns a channel that is closed once the old sockets that are known at the start are served.
func (t *Tracker) Started() <-chan struct{} { return t.started }

// OldSockets returns the old sockets, by provider and then in the order of the directories.
func (t *Tracker) OldSockets() []OldSocket { return slices.Clone(*t.listed.Load()) }

// Run follows the providers until ctx ends. It then removes its sockets, since a
// driver that starts would prefer even a dead one to the provider's, and lets the
// calls in flight finish. The cache must run until it has returned.
func (t *Tracker) Run(ctx context.Context) {
	defer t.draining.Wait()
	defer t.releaseAll()
	select {
	case <-t.opts.Cache.Started():
	case <-ctx.Done():
		return
	}
	started := sync.OnceFunc(func() { close(t.started) })
	// What is found at the start has had time to settle, and a stuck driver should not wait.
	for settle := time.Duration(0); ctx.Err() == nil; settle = t.settle {
		changed := t.opts.Cache.Changed()
		var again <-chan time.Time
		if t.reconcile(ctx, settle) {
			again = time.After(t.settle / 4)
		}
		started()
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// reconcile brings every provider up to date, and reports whether some path is due another look that no event will prompt.
func (t *Tracker) reconcile(running context.Context, settle time.Duration) (again bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	gone := maps.Clone(t.providers)
	for _, status := range t.opts.Cache.List() {
		delete(gone, status.Name)
		p := t.providers[status.Name]
		if p == nil {
			p = t.load(status.Name)
			t.providers[status.Name] = p
		}
		again = t.follow(running, p, status, settle) || again
		t.noteStateError(p, p.file.write(p.record()))
	}
	for _, p := range gone { // it never answered, and its dead socket has been removed
		t.noteStateError(p, t.drop(p))
	}
	t.publish()
	return again
}

// publish updates what OldSockets returns. Like the methods below, it needs t.mu held.
func (t *Tracker) publish() {
	var listed []OldSocket
	for _, name := range slices.Sorted(maps.Keys(t.providers)) {
		for _, path := range t.dirs.paths(name) {
			if known := t.providers[name].paths[path]; known != nil && known.state != pathIdle {
				listed = append(listed, OldSocket{Provider: name, Path: path, Served: known.state != pathUnserved, Detail: known.detail})
			}
		}
	}
	t.listed.Store(&listed)
}

func (t *Tracker) releaseAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.providers {
		for _, path := range p.paths {
			t.release(p, path, "the monitor is stopping")
			t.removeLeftover(p, path)
		}
	}
}
