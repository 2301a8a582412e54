package classify

import (
	"cmp"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// A teardown that nobody announced can look like a fault for a moment: some
// drivers end the daemon before they unmount. Where neither a call nor a running
// container shows that a mount is needed, its fault is reported only if it lasts this long.
const (
	settleUnseen  = 250 * time.Millisecond // the pod's containers were never seen
	settleLeaving = 2 * time.Second        // they have stopped, or the mount is gone
)

// severity lists the reasons from the mildest to the worst.
var severity = []event.Reason{
	event.StaleBind, event.SubmountFailed, event.ProbeFileFailed, event.Slow, event.ReadOnly, event.AccessDenied, event.Deleted,
	event.NotMounted, event.IOError, event.Unreachable, event.Unresponsive, event.Stale, event.Disconnected,
}

// Before is what the last check of a volume came to.
type Before struct {
	Condition volume.Condition
	Health    volume.Health
	// OutagePods are the pods that the open outage has affected.
	OutagePods []string
	// SuspectedFor is how long a fault has lasted that may yet be a teardown.
	SuspectedFor time.Duration
}

// Result is a volume's condition. An outage is open for as long as that is Unhealthy.
type Result struct {
	Condition volume.Condition
	Health    volume.Health
	// Unknown says why some path cannot be probed, whatever the condition.
	Unknown string
	// Unused is true if no pod has the volume.
	Unused bool
	// SettlesIn is set for a fault that is too young to be reported.
	SettlesIn time.Duration
}

// Volume sums up the paths, after Paths and package podfault. It is a pure function.
func Volume(paths []*observed.Path, before Before) Result {
	open := before.Condition == volume.Unhealthy
	counted := counting(paths, before.OutagePods)
	r := Result{Condition: before.Condition, Health: before.Health, Unused: len(counted) == 0}
	for _, p := range counted {
		if p.Status.Condition == volume.Unknown {
			r.Unknown = cmp.Or(r.Unknown, p.Status.Error)
		}
	}
	switch health := worst(counted); {
	case health.Faulty():
		if wait := settleTime(counted) - before.SuspectedFor; !open && wait > 0 {
			r.SettlesIn = wait
		} else {
			r.Condition, r.Health = volume.Unhealthy, health
		}
	case open && slices.ContainsFunc(counted, func(p *observed.Path) bool { return !p.Status.Answers() && p.Top.Type != "" }):
		// Only an answer ends an outage.
	case slices.ContainsFunc(paths, func(p *observed.Path) bool { return p.Fault.Faulty() }):
		r.Condition, r.Health = volume.Impaired, volume.Health{}
	case r.Unknown == "" && (!open || !r.Unused) && slices.ContainsFunc(paths, func(p *observed.Path) bool { return p.Status.Works() }):
		r.Condition, r.Health = volume.Healthy, volume.Health{}
	default:
		r.Condition, r.Health = volume.Unknown, volume.Health{Error: r.Unknown}
		if idle := worst(paths); r.Unused && idle.Faulty() {
			r.Health.Error = "no pod uses the volume, and its staging path is " + string(idle.Reason)
		}
	}
	return r
}

// counting returns the paths that decide the volume's condition. A staging path with no pod harms nobody.
// A pod on its way out counts only if no other is left, or if the outage has affected no other.
func counting(paths []*observed.Path, outagePods []string) []*observed.Path {
	isTarget := func(p *observed.Path) bool { return p.Kind == volume.Target }
	inOutage := func(p *observed.Path) bool { return isTarget(p) && slices.Contains(outagePods, p.Pod) }
	staying := slices.DeleteFunc(slices.Clone(paths), (*observed.Path).Leaving)
	switch {
	case !slices.ContainsFunc(paths, isTarget):
		return nil
	case slices.ContainsFunc(staying, inOutage), slices.ContainsFunc(staying, isTarget) && !slices.ContainsFunc(paths, inOutage):
		return staying
	default:
		return paths
	}
}

// worst returns the gravest fault among the mounts and their binds.
func worst(paths []*observed.Path) (health volume.Health) {
	consider := func(h volume.Health) {
		if slices.Index(severity, h.Reason) > slices.Index(severity, health.Reason) {
			health = h
		}
	}
	for _, p := range paths {
		h := p.Status.Health
		staged := paths[0].Kind == volume.Staging && paths[0].Status.Works() && paths[0].Top.Type == p.Top.Type
		if staged && (h.Reason == event.Disconnected || h.Reason == event.Stale) {
			h = holdsOld(p.Path, ": "+h.Error)
		}
		consider(h)
		for _, bind := range p.Binds {
			if bind.Reason == event.StaleBind {
				consider(bind.Health)
			}
		}
	}
	return health
}

// settleTime returns how long a fault must last before it can no longer be a teardown.
func settleTime(paths []*observed.Path) time.Duration {
	wait := settleLeaving
	stagingAlone := !slices.ContainsFunc(paths, func(p *observed.Path) bool { return p.Kind == volume.Target && p.Faulty() })
	for _, p := range paths {
		switch {
		case p.Kind != volume.Target || (!stagingAlone && !p.Faulty()):
		case p.Running() || (p.State == observed.Published && !p.Leaving()):
			wait = 0
		case !p.HadContainers && !p.Leaving() && p.Status.Reason != event.NotMounted:
			wait = min(wait, settleUnseen)
		}
	}
	return wait
}
