package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	heartbeatEvery = time.Minute
	// maxRestated keeps the line within the 16 KiB at which container runtimes split one.
	maxRestated = 10
)

// Beat emits the Heartbeat until ctx ends.
func (b *Board) Beat(ctx context.Context, events event.Sink) {
	tick := time.NewTicker(heartbeatEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			events.Emit(b.beat())
		}
	}
}

func (b *Board) beat() event.Heartbeat {
	volumes, providers := b.sources.Volumes(), b.sources.Providers()
	b.mu.Lock()
	degraded := len(b.degraded)
	b.mu.Unlock()
	beat := event.Heartbeat{
		Volumes: len(volumes), Providers: len(providers), Degraded: degraded, Paused: b.sources.Paused(),
		Outages: []event.OpenOutage{},
	}
	for _, provider := range providers {
		if !provider.Up {
			beat.ProvidersDown++
		}
	}
	needRestart := map[string]bool{}
	for _, v := range volumes {
		if v.Condition == volume.Unknown {
			beat.Unknown++
		}
		for _, m := range v.Mounts {
			if m.Pod.Fault.RestartNeeded {
				needRestart[cmp.Or(m.Pod.UID, m.Path)] = true
			}
		}
	}
	beat.RestartsNeeded = len(needRestart)
	volumes = slices.DeleteFunc(volumes, func(v volume.Volume) bool { return v.Condition != volume.Unhealthy })
	slices.SortStableFunc(volumes, func(a, b volume.Volume) int { return a.Since.Compare(b.Since) })
	beat.Unhealthy = len(volumes)
	for _, v := range volumes[:min(len(volumes), maxRestated)] {
		pods := v.AffectedPods()
		beat.Outages = append(beat.Outages, event.OpenOutage{
			Volume: v.Subject(pods[:min(len(pods), 3)]), Downtime: event.Duration(time.Since(v.Since)),
		})
	}
	return beat
}
