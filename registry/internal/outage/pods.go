package outage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// podTracker holds the pods that are owed a PodRecovered or a PodRemoved, by target path.
type podTracker struct{ open map[string]openPod }

type openPod struct {
	subject event.Volume
	cause   event.Cause
	// announced is true once there has been a PodRestartNeeded with this cause.
	announced bool
}

func (t *podTracker) set(now volume.Volume, p *observed.Path, announced bool) openPod {
	now.Outage, now.Reason = cmp.Or(p.Fault.Outage, now.Outage), cmp.Or(p.Fault.Reason, now.Reason, event.StaleBind)
	if t.open == nil {
		t.open = map[string]openPod{}
	}
	t.open[p.Path] = openPod{now.Subject([]string{p.Pod}), p.Fault.Cause, announced}
	return t.open[p.Path]
}

// leaveOut notes a pod that a VolumeRecovered does not name.
func (t *podTracker) leaveOut(now volume.Volume, p *observed.Path) {
	if _, open := t.open[p.Path]; !open {
		t.set(now, p, false)
	}
}

func (t *podTracker) advance(now volume.Volume, paths []*observed.Path) (events []event.Event) {
	for _, path := range slices.Sorted(maps.Keys(t.open)) {
		pod := t.open[path]
		i := slices.IndexFunc(paths, func(p *observed.Path) bool { return p.Path == path })
		switch {
		case i < 0:
			events = append(events, event.PodRemoved{Volume: pod.subject, Cause: pod.cause})
		case recovered(paths[i]):
			events = append(events, event.PodRecovered{Volume: pod.subject, Cause: pod.cause})
		default:
			continue
		}
		delete(t.open, path)
	}
	for _, p := range paths {
		if pod := t.open[p.Path]; p.Fault.RestartNeeded && (!pod.announced || pod.cause != p.Fault.Cause) {
			events = append(events, event.PodRestartNeeded{Volume: t.set(now, p, true).subject, Cause: p.Fault.Cause, Detail: p.Fault.Detail})
		}
	}
	return events
}

// recovered is false for a pod that has no fault only because no container has the volume: it may be about to leave.
func recovered(p *observed.Path) bool {
	used := !p.Started.IsZero() || slices.ContainsFunc(p.Binds, func(b volume.Bind) bool { return b.Container.ID != "" })
	return !p.Fault.Faulty() && !p.Faulty() && p.Status.Answers() && !p.Leaving() && used
}
