package kube

import (
	"context"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Health logs once when the calls for one resource start to fail, and once when they work again.
type Health struct{ watch degraded.Watch }

// NewHealth returns a Health whose events have the resource as their path.
func NewHealth(events event.Sink, resource string) *Health {
	return &Health{degraded.Watch{Events: events, Source: event.SourceAPIServer, Path: resource}}
}

// Note takes the result of a call. One that was cut short by the end of ctx says nothing of the server.
func (h *Health) Note(ctx context.Context, err error) {
	if ctx.Err() == nil {
		h.watch.Note(err)
	}
}
