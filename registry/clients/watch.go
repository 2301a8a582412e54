package clients

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Run follows the sockets until ctx ends or Close is called, and then closes
// every connection. It fails only if it was called before, or after Close.
func (c *Cache) Run(ctx context.Context) error {
	if err := c.start(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-c.life.Done():
	}
	c.Close()
	return nil
}

func (c *Cache) start() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.life.Err() != nil:
		return ErrClosed
	case c.running:
		return errors.New("the client cache is running already")
	}
	c.running = true
	c.spawn(c.watch)
	if c.health != nil && c.opts.HealthInterval > 0 {
		c.spawn(func() { c.health.run(c.life, c.opts.HealthInterval) })
	}
	return nil
}

// Started returns a channel that is closed once Run has set its watches and tried every socket.
func (c *Cache) Started() <-chan struct{} { return c.started }

func (c *Cache) watch() {
	start := sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.spawn(c.firstScan)
	})
	opts := watcher.Options{Dirs: c.opts.Dirs, PollInterval: c.opts.PollInterval, PollOnly: c.opts.PollOnly, Events: c.opts.Events}
	watcher.Run(c.life, opts, func(hint watcher.Hint) {
		if hint.Kind == watcher.PathChanged && !slices.Contains(c.opts.Dirs, hint.Path) {
			c.rescan(hint.Kind, c.locator.notice(hint.Path)...)
			return
		}
		names := c.locator.notice("")
		c.mu.Lock()
		names = slices.AppendSeq(names, maps.Keys(c.entries))
		c.announce()
		c.mu.Unlock()
		c.rescan(hint.Kind, names...)
		start()
	})
}

func (c *Cache) firstScan() {
	for _, done := range c.rescan(watcher.Poll, c.locator.names(c.life)...) {
		select {
		case <-done:
		case <-c.life.Done():
			return
		}
	}
	close(c.started)
}

// rescan starts a scan of each name, and returns the channels that tell their ends.
func (c *Cache) rescan(why watcher.HintKind, names ...string) (scans []<-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		e := c.entry(name)
		if why == watcher.PathChanged {
			e.retries = 0
		}
		scans = append(scans, c.requestScan(e))
	}
	return scans
}

// watchOutside watches those of a name's paths that lie outside the cache's
// directories, as a registered driver's endpoint does. c.mu must be held.
func (c *Cache) watchOutside(e *entry, paths []string) {
	if !c.running || c.opts.PollOnly {
		return
	}
	for path, stop := range e.watches {
		if !slices.Contains(paths, path) {
			stop()
			delete(e.watches, path)
		}
	}
	for _, path := range paths {
		holds := func(dir string) bool { return filepath.Clean(dir) == filepath.Dir(path) }
		if e.watches[path] != nil || slices.ContainsFunc(c.opts.Dirs, holds) {
			continue
		}
		if e.watches == nil {
			e.watches = map[string]context.CancelFunc{}
		}
		ctx, stop := context.WithCancel(c.life)
		e.watches[path] = stop
		c.spawn(func() { c.watchSocket(ctx, e.name, path) })
	}
}

func (c *Cache) watchSocket(ctx context.Context, name, path string) {
	dir := filepath.Dir(path)
	// The watcher's events pass through this, so that the last one can be closed here.
	state := degraded.Watch{Events: c.opts.Events, Source: event.SourceDirectory, Path: dir}
	events := func(e event.Event) {
		if failure, ok := e.(event.WatchDegraded); ok {
			state.Note(errors.New(failure.Error))
		} else {
			state.Note(nil)
		}
	}
	opts := watcher.Options{Dirs: []string{dir}, PollInterval: c.opts.PollInterval, Events: events}
	watcher.Run(ctx, opts, func(hint watcher.Hint) {
		if hint.Kind == watcher.Poll || hint.Path == dir || hint.Path == path {
			c.rescan(hint.Kind, name)
		}
	})
	if c.life.Err() == nil { // a watch that is no longer needed is no longer missed
		state.Note(nil)
	}
}
