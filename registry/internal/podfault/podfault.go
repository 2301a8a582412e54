package podfault

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// firstRecheck is how soon a pod that holds an old mount is looked at again. The waits then double.
const firstRecheck = 100 * time.Millisecond

// Finder follows the pods of one volume.
type Finder struct {
	// Grace is how long a pod may keep files open on an old mount.
	Grace time.Duration
	// Carried, if not nil, reports whether a file goes on working on its old mount.
	Carried func(proc.Reference) bool
	search  search
}

// Outage names the volume's open outage. It is zero if there is none.
type Outage struct {
	ID     string
	Reason event.Reason
}

// Update sets a target path's Fault, after package classify and while its Binds are still
// those of the last check. It returns how soon the path should be checked again, or 0.
func (f *Finder) Update(ctx context.Context, p *observed.Path, outage Outage) (recheckIn time.Duration) {
	if !slices.ContainsFunc(p.Seen, func(b observed.Bind) bool { return b.Reason == event.StaleBind }) && !p.Incomplete {
		p.Refusal = volume.PodFault{}
	}
	var replaced bool
	if p.Status.Answers() && p.Replaced {
		// A driver may mount one thing and then another while it publishes. That is before the pod has either.
		inUse := p.Running() || p.Processes.Sandboxed || !p.Started.IsZero() || p.State == observed.Published
		replaced, p.Replaced, p.Epoch = outage.ID != "" || (inUse && p.Root != watcher.Root{}), false, p.Epoch+1
	}
	noteRoot(p, replaced)
	trackOldMounts(p)

	var found volume.PodFault
	for _, each := range []volume.PodFault{
		p.Refusal, linked(p), outOfReach(p, replaced), overlay(p), permissions(p), f.openFiles(ctx, p), terminating(p),
	} {
		if each.Faulty() {
			found = each
			break
		}
	}
	if !found.Faulty() {
		p.Fault = found
		return 0
	}
	if found.Cause == p.Fault.Cause && (!replaced || found.Cause == event.OpenFiles) {
		found.Since, found.Outage, found.Reason = p.Fault.Since, p.Fault.Outage, p.Fault.Reason
	} else {
		found.Since, found.Outage, found.Reason = time.Now(), outage.ID, outage.Reason
	}
	if age := time.Since(found.Since); found.Cause == event.OpenFiles && age < f.Grace && !unchanged(p, event.OpenFiles).RestartNeeded {
		found.RestartNeeded, recheckIn = false, min(max(age, firstRecheck), f.Grace-age)
	}
	// With nobody to ask, the last answer stands.
	found.Ignored = found.Cause == event.OpenFiles && (p.IgnoresOpenFiles || (p.PodState == volume.PodUnknown && p.Fault.Ignored))
	found.RestartNeeded = found.RestartNeeded && !p.Leaving() && !found.Ignored
	p.Fault = found
	return recheckIn
}

func restart(cause event.Cause, format string, args ...any) volume.PodFault {
	return volume.PodFault{Cause: cause, Detail: fmt.Sprintf(format, args...), RestartNeeded: true}
}

// unchanged is for a check that cannot tell: the last one's fault stands, if it had this cause.
func unchanged(p *observed.Path, cause event.Cause) volume.PodFault {
	if p.Fault.Cause == cause {
		return p.Fault
	}
	return volume.PodFault{}
}

// linked is for a target path that is a link to a mount elsewhere, of which no copy is ever replaced.
func linked(p *observed.Path) volume.PodFault {
	if p.Link.Is && slices.ContainsFunc(p.Seen, func(b observed.Bind) bool { return b.Container.ID != "" && b.Dead }) {
		return restart(event.TargetIsLink, "%s is a link to a mount elsewhere, and the pod's copy of that is dead", p.Path)
	}
	return volume.PodFault{}
}

// outOfReach is for containers that we cannot look into. They hold the old mount until they restart.
func outOfReach(p *observed.Path, replaced bool) volume.PodFault {
	switch {
	case p.OutOfReach == "" || (!replaced && p.Started.After(p.Fault.Since)):
		return volume.PodFault{}
	case !replaced:
		return unchanged(p, p.OutOfReach)
	case p.OutOfReach == event.Sandboxed:
		return restart(event.Sandboxed, "the pod runs in a sandbox, which keeps the old mount")
	default:
		return restart(event.ContainersHidden, "the pod's containers cannot be seen; give the monitor hostPID and privileges")
	}
}

func overlay(p *observed.Path) volume.PodFault {
	asked := !p.Incomplete
	for _, o := range p.Overlays {
		switch {
		case !p.Status.Works() || o.Probe == nil || (o.Probe.Err != nil && o.Probe.Reason == ""):
			asked = false
		case o.Probe.Reason != "" && o.Probe.Reason != event.AccessDenied:
			return restart(event.OverlayMount, "the overlay at %s has a layer on the old mount, and is %s", o.Path, o.Probe.Reason)
		}
	}
	if !asked {
		return unchanged(p, event.OverlayMount)
	}
	return volume.PodFault{}
}

// terminating is for a pod on its way out, whose path on the host is never repaired.
// What counts is its containers for as long as any has the volume.
func terminating(p *observed.Path) volume.PodFault {
	if !p.Leaving() {
		return volume.PodFault{}
	}
	health := p.Status.Health
	for _, bind := range p.Seen {
		if bind.Container.ID != "" {
			if health = bind.Health; health.Faulty() {
				break
			}
		}
	}
	if !health.Faulty() {
		return volume.PodFault{}
	}
	return volume.PodFault{Cause: event.PodTerminating, Detail: fmt.Sprintf("the pod is going away, and its mount is %s: %s", health.Reason, health.Error)}
}
