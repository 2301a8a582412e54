package watcher

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// source is one kind of event, with the means to watch for it.
type source struct {
	name event.Source
	path string
	// watch calls watching once its watches are set and before its first hint,
	// then gives hints until ctx ends or it fails.
	watch func(ctx context.Context, watching func(), give func(Hint)) error
}

// keepWatching runs the source until ctx ends, and starts it again whenever it
// fails. It calls started as soon as the source is either watching or degraded.
func (s source) keepWatching(ctx context.Context, events event.Sink, give func(Hint), started func()) {
	defer started()
	retry := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(5*time.Second),
		backoff.WithMaxElapsedTime(0))
	state := degraded.Watch{Events: events, Source: s.name, Path: s.path}
	watching := func() {
		started()
		if state.Note(nil) {
			give(Hint{Kind: Poll}) // for whatever happened meanwhile
		}
	}
	for {
		began := time.Now()
		err := s.watch(ctx, watching, give)
		if ctx.Err() != nil {
			return
		}
		state.Note(err)
		started()
		if time.Since(began) > retry.MaxInterval {
			retry.Reset()
		}
		if !pace.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
}
