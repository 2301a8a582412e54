package relay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// exitGrace is how long calls in flight may delay a clean exit.
const exitGrace = 10 * time.Second

// Relay serves NAME.sock in one directory for each provider.
type Relay struct {
	dir       string
	providers *clients.Cache
	events    event.Sink
	grace     time.Duration
	started   chan struct{}
	// routes belongs to Run's goroutine.
	routes map[string]*route
}

// New makes dir if it is missing, and checks that the relay can serve there.
// Call it before running providers, which it tells to avoid the relay's sockets.
//
// events receives WatchDegraded when a provider's socket cannot be served later
// on, and WatchRestored when it can again.
func New(dir string, providers *clients.Cache, events event.Sink) (*Relay, error) {
	r := &Relay{
		dir: dir, providers: providers, events: events,
		grace: exitGrace, started: make(chan struct{}), routes: map[string]*route{},
	}
	if err := r.check(); err != nil {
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
	if err := trial.Close(); err != nil {
		return err
	}
	names, err := r.leftovers()
	for _, name := range names {
		err = errors.Join(err, socket.Check(r.path(name)))
	}
	return err
}

func (r *Relay) path(name string) string { return filepath.Join(r.dir, name+".sock") }

// leftovers returns the providers for which an earlier run left a socket or a link.
func (r *Relay) leftovers() (names []string, err error) {
	entries, err := os.ReadDir(r.dir)
	for _, entry := range entries {
		if name, ok := clients.ProviderOf(entry.Name()); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// Started returns a channel that is closed once each provider that was there at the start has its socket.
func (r *Relay) Started() <-chan struct{} { return r.started }

// Run serves until ctx ends. It then turns each socket into a link to its
// provider, and lets the calls in flight finish.
//
// Those calls use the providers' connections, so the providers' Run must go on
// until this has returned: give it a context that ends later.
func (r *Relay) Run(ctx context.Context) error {
	// A driver may have cached these paths, so they are served even if their providers are away.
	names, err := r.leftovers()
	if err != nil {
		return fmt.Errorf("starting the relay: %w", err)
	}
	for _, name := range names {
		r.route(ctx, name)
	}

	scanned, done := r.providers.Started(), false
	for ctx.Err() == nil {
		changed := r.providers.Changed()
		r.follow(ctx)
		for _, route := range r.routes {
			route.state.Note(route.serve())
		}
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
	r.follow(ctx)
	return r.handOver()
}

// follow points each route at its provider's socket.
func (r *Relay) follow(ctx context.Context) {
	for _, provider := range r.providers.List() {
		r.route(ctx, provider.Name).target = provider.Socket
	}
}

func (r *Relay) route(ctx context.Context, name string) *route {
	if r.routes[name] == nil {
		r.routes[name] = newRoute(ctx, name, r.path(name), r.providers, r.events)
	}
	return r.routes[name]
}

func (r *Relay) handOver() (err error) {
	var draining sync.WaitGroup
	for _, route := range r.routes {
		// The link comes first, so that a client that is told to reconnect finds it.
		err = errors.Join(err, route.leaveLink())
		draining.Go(func() { route.shutdown(r.grace) })
	}
	draining.Wait()
	return err
}
