package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Relay serves NAME.sock in one directory for each provider.
type Relay struct {
	dir         string
	providers   *clients.Cache
	budget      *forward.Budget
	events      event.Sink
	grace, wait time.Duration
	started     chan struct{}
	draining    sync.WaitGroup

	mu     sync.Mutex
	routes map[string]*route
}

// New makes dir if it is missing, and checks that the relay can serve there.
// Call it before running providers, which it tells to avoid the relay's sockets,
// and to list each provider for which an earlier run left one.
//
// events receives WatchDegraded when a provider's socket cannot be served later
// on, and WatchRestored when it can again.
func New(dir string, providers *clients.Cache, budget *forward.Budget, events event.Sink) (*Relay, error) {
	r := &Relay{
		dir: dir, providers: providers, budget: budget, events: events,
		grace: exitGrace, wait: providerWait, started: make(chan struct{}), routes: map[string]*route{},
	}
	if err := r.check(); err != nil {
		return nil, fmt.Errorf("setting up the relay in %s: %w", dir, err)
	}
	if err := r.restore(); err != nil {
		return nil, fmt.Errorf("setting up the relay in %s: %w", dir, err)
	}
	providers.Exclude(dir)
	return r, nil
}

func (r *Relay) check() error {
	if len(r.providers.Dirs()) == 0 {
		return errors.New("there is no provider directory; name one")
	}
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	own, err := os.Stat(r.dir)
	if err != nil {
		return err
	}
	for _, dir := range r.providers.Dirs() {
		if theirs, err := os.Stat(dir); err == nil && os.SameFile(own, theirs) {
			return fmt.Errorf("that is the provider directory %s; give the relay one of its own", dir)
		}
	}
	// No provider's name is shorter than this one, and none has a dot.
	trial, err := socket.Listen(r.path("."), socket.Private())
	if err != nil {
		return err
	}
	return trial.Close()
}

// restore lists the providers for which an earlier run left a socket or a link.
// A driver may have cached those paths, so they are served even if their providers are away.
func (r *Relay) restore() error {
	entries, err := os.ReadDir(r.dir)
	for _, entry := range entries {
		if name, ok := clients.ProviderOf(entry.Name()); ok {
			err = errors.Join(err, socket.Check(r.path(name)), r.providers.Restore(clients.Status{Name: name}))
		}
	}
	return err
}

func (r *Relay) path(name string) string { return filepath.Join(r.dir, name+".sock") }

// Started returns a channel that is closed once each provider that was there at the start has its socket.
func (r *Relay) Started() <-chan struct{} { return r.started }

// Run serves until ctx ends. It then turns each socket into a link to its
// provider, and lets the calls in flight finish.
//
// Those calls use the providers' connections, so the providers' Run must go on
// until this has returned: give it a context that ends later.
func (r *Relay) Run(ctx context.Context) error {
	scanned, done := r.providers.Started(), false
	for ctx.Err() == nil {
		changed := r.providers.Changed()
		r.serve(ctx)
		if done {
			close(r.started)
			done = false
		}
		select {
		case <-scanned:
			scanned, done = nil, true
		case <-changed:
		case <-ctx.Done():
		}
	}
	defer r.draining.Wait()
	return r.handOver(ctx)
}

func (r *Relay) serve(running context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow(running)
	for _, route := range r.routes {
		route.state.Note(route.serve(route.target))
	}
}

// follow points each route at its provider's socket. r.mu must be held.
func (r *Relay) follow(running context.Context) {
	for _, provider := range r.providers.List() {
		name := provider.Name
		if r.routes[name] == nil {
			r.routes[name] = newRoute(r.path(name), upstream{r.providers, name, r.wait, running, r.budget}, r.events)
		}
		r.routes[name].target = cmp.Or(provider.Socket, r.routes[name].target)
	}
}

// Forget removes the socket of a provider that the cache has forgotten.
func (r *Relay) Forget(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	route := r.routes[name]
	if route == nil || slices.ContainsFunc(r.providers.List(), func(p clients.Status) bool { return p.Name == name }) {
		return nil
	}
	err := route.withdraw()
	route.state.Note(nil)
	r.retire(name)
	return err
}

func (r *Relay) handOver(running context.Context) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow(running)
	for name, route := range r.routes {
		// The link comes first, so that a client that is told to reconnect finds it.
		err = errors.Join(err, route.leaveLink())
		r.retire(name)
	}
	return err
}

// retire ends a route once its calls have ended. r.mu must be held.
func (r *Relay) retire(name string) {
	route := r.routes[name]
	delete(r.routes, name)
	r.draining.Go(func() { route.drain(r.grace) })
}
