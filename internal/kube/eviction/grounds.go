package eviction

import (
	"slices"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// situation is all that may be known of a volume in deciding on its pods.
type situation struct {
	volume   volume.Volume
	progress repair.Progress
	// stalledPods are those that the outage affected when it stalled. A successor
	// that comes to the same node later is left alone, or it would be evicted in turn.
	stalledPods []string
}

// grounds say why a pod should be evicted.
type grounds struct {
	subject event.Volume
	cause   event.Cause
}

// groundsFor is the policy of eviction for one volume and one pod, as a pure function.
func (s situation) groundsFor(p *pods.Pod) (grounds, bool) {
	if s.heldBack(p.UID) {
		return grounds{}, false
	}
	subject := s.volume.Subject([]string{p.UID})
	subject.Namespaces, subject.PodNames = []string{p.Namespace}, []string{p.Namespace + "/" + p.Name}
	for _, m := range s.volume.Mounts {
		if fault := m.Pod.Fault; m.Pod.UID == p.UID && fault.RestartNeeded && !endedByRestart(fault, p) {
			subject.Outage, subject.Reason = fault.Outage, fault.Reason
			return grounds{subject, fault.Cause}, true
		}
	}
	if s.stalled() && slices.Contains(s.stalledPods, p.UID) && s.meets(p.UID, volume.Health.Faulty) {
		return grounds{subject, s.progress.Cause}, true
	}
	return grounds{}, false
}

func (s situation) stalled() bool {
	return s.volume.Condition == volume.Unhealthy && s.progress.Stalled && s.progress.Outage == s.volume.Outage
}

// heldBack reports whether the open outage is one that no pod is evicted during.
func (s situation) heldBack(uid string) bool {
	if s.volume.Condition != volume.Unhealthy {
		return false
	}
	if s.progress.Outage != s.volume.Outage { // the repair has yet to say what holds it back
		return true
	}
	switch s.progress.Cause {
	case event.PendingWrites, event.NamespaceExcluded, event.NotRepairable, event.OtherHealer, event.BlockBacked, event.HangGrace,
		event.ClientFenced, event.MountPending, event.Queued, event.InProgress, event.Flapping:
		return true
	}
	// Progress names these only after the repair's next step.
	return neverRepaired(s.volume.Health) || s.meets(uid, neverRepaired)
}

// fenced reports whether a new pod would get round a cluster's deliberate fencing of this node.
func (s situation) fenced() bool {
	return s.volume.Condition == volume.Unhealthy && s.progress.Cause == event.ClientFenced
}

// meets reports whether the open outage shows at the pod's own mounts. AffectedPods would count the
// pod for a fault of the staging path, and HealthAt for open files that it still has time to reopen.
func (s situation) meets(uid string, fault func(volume.Health) bool) bool {
	v := s.volume
	return v.Condition == volume.Unhealthy && slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool {
		if m.Pod.UID != uid || m.Faulty() {
			return m.Pod.UID == uid && fault(m.Health)
		}
		return slices.ContainsFunc(v.Binds, func(b volume.Bind) bool { return b.Target == m.Path && fault(b.Health) })
	})
}

// endedByRestart spares a pod in the moment before the inventory learns of its new containers.
func endedByRestart(fault volume.PodFault, p *pods.Pod) bool {
	return (fault.Cause == event.Sandboxed || fault.Cause == event.ContainersHidden) && p.RestartedSince(fault.Since)
}

func neverRepaired(h volume.Health) bool {
	return slices.Contains([]event.Reason{
		event.Slow, event.ReadOnly, event.AccessDenied, event.Deleted, event.ProbeFileFailed, event.SubmountFailed,
	}, h.Reason)
}

func mayYetWrite(h volume.Health) bool {
	return h.Reason == event.Unresponsive || h.Reason == event.Unreachable || h.Reason == event.IOError || !h.HungSince.IsZero()
}
