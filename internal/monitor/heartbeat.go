package monitor

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	heartbeatEvery = time.Minute
	// maxRestated keeps the line within the 16 KiB at which container runtimes split one.
	maxRestated = 10
)

// Heart emits the Heartbeat.
type Heart struct {
	Volumes   func() []registry.Volume
	Providers func() []registry.ClientStatus
	Paused    func() bool

	degraded atomic.Int64
}

// Observe is an event.Sink that counts the degraded watches.
func (h *Heart) Observe(e event.Event) {
	switch e.(type) {
	case event.WatchDegraded:
		h.degraded.Add(1)
	case event.WatchRestored:
		h.degraded.Add(-1)
	}
}

// Run beats until ctx ends.
func (h *Heart) Run(ctx context.Context, events event.Sink) {
	tick := time.NewTicker(heartbeatEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			events.Emit(h.beat())
		}
	}
}

func (h *Heart) beat() event.Heartbeat {
	volumes, providers := h.Volumes(), h.Providers()
	beat := event.Heartbeat{
		Volumes: len(volumes), Providers: len(providers), Degraded: int(h.degraded.Load()), Paused: h.Paused(),
		Outages: []event.OpenOutage{},
	}
	for _, provider := range providers {
		if !provider.Up {
			beat.ProvidersDown++
		}
	}
	volumes = slices.DeleteFunc(volumes, func(v registry.Volume) bool { return v.Condition != registry.Unhealthy })
	slices.SortStableFunc(volumes, func(a, b registry.Volume) int { return a.Since.Compare(b.Since) })
	beat.Unhealthy = len(volumes)
	for _, v := range volumes[:min(len(volumes), maxRestated)] {
		pods := v.AffectedPods()
		beat.Outages = append(beat.Outages, event.OpenOutage{
			Volume: v.Subject(pods[:min(len(pods), 3)]), Downtime: event.Duration(time.Since(v.Since)),
		})
	}
	return beat
}
