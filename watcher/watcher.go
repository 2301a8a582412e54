package watcher

import (
	"context"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// DefaultPollInterval is used where Options.PollInterval is zero.
const DefaultPollInterval = 10 * time.Second

// Options says what to watch.
type Options struct {
	// Dirs are watched shallowly. They need not exist yet.
	Dirs []string
	// Mounts turns on the hints about the mount table, containers and FUSE daemons.
	Mounts bool
	// PollInterval is the time between Poll hints.
	PollInterval time.Duration
	// PollOnly turns off every source but the tick.
	PollOnly bool
	// Events receives WatchDegraded and WatchRestored.
	Events event.Sink
}

// Run gives hints to handle until ctx ends. Calls to handle never overlap, and the
// first is a Poll, made once every source is either watching or degraded.
// Sources wait while handle runs, so it should return quickly.
func Run(ctx context.Context, opts Options, handle func(Hint)) {
	if opts.PollInterval <= 0 {
		opts.PollInterval = DefaultPollInterval
	}
	var mu sync.Mutex
	give := func(h Hint) {
		mu.Lock()
		defer mu.Unlock()
		handle(h)
	}

	var running, starting sync.WaitGroup
	defer running.Wait()
	mu.Lock() // holds the sources' hints back until the first Poll
	for _, s := range opts.sources() {
		starting.Add(1)
		running.Go(func() { s.keepWatching(ctx, opts.Events, give, sync.OnceFunc(starting.Done)) })
	}
	starting.Wait()
	handle(Hint{Kind: Poll})
	mu.Unlock()

	tick := time.NewTicker(opts.PollInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			give(Hint{Kind: Poll})
		}
	}
}

func (o Options) sources() []source {
	if o.PollOnly {
		return nil
	}
	sources := directorySources(o.Dirs, o.PollInterval)
	if o.Mounts {
		sources = append(sources, mountSources()...)
	}
	return sources
}
