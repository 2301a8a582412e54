package kube

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// trouble logs once when a kind of call starts to fail, and once when it works again.
// It belongs to one goroutine.
type trouble struct {
	events event.Sink
	// resource is the events' path.
	resource string
	failing  bool
}

func (t *trouble) note(ctx context.Context, err error) {
	if ctx.Err() != nil || t.failing == (err != nil) {
		return
	}
	if t.failing = err != nil; t.failing {
		t.events.Emit(event.WatchDegraded{Source: event.SourceAPIServer, Path: t.resource, Error: err.Error()})
	} else {
		t.events.Emit(event.WatchRestored{Source: event.SourceAPIServer, Path: t.resource})
	}
}

// newBackoff never gives up. Its jitter keeps a fleet from returning to the API server in step.
func newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(backoff.WithMultiplier(2), backoff.WithMaxInterval(longest), backoff.WithMaxElapsedTime(0))
}
