package volume

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Health is what is wrong with a mount. Its zero value says that nothing is known to be.
type Health struct {
	Reason event.Reason
	Error  string
	// HungSince is when a probe that is still unanswered began.
	HungSince time.Time
}

// Faulty reports whether something is wrong.
func (h Health) Faulty() bool { return h.Reason != "" }

// Condition sums up a volume.
type Condition string

// The conditions.
const (
	// Unknown is a volume that has not been probed yet, or cannot be. Volume.Error then says why.
	Unknown Condition = "Unknown"
	Healthy Condition = "Healthy"
	// Impaired is a volume whose mounts work, and of which some pod has a PodFault.
	Impaired Condition = "Impaired"
	// Unhealthy is a volume with an open outage.
	Unhealthy Condition = "Unhealthy"
)

// Volume is a volume as its last check found it. Its slices are shared: do not change them.
type Volume struct {
	ID        ID
	Condition Condition
	// Since is when the condition last changed. An outage keeps its start across a restart of the monitor.
	Since time.Time
	// Health is the worst fault, while the volume is Unhealthy.
	Health
	// Outage names the open outage in events.
	Outage string
	// Mounts has the staging path first, then the target paths.
	Mounts []Mount
	Binds  []Bind
	// Holders has the containers that could let go of an old mount by opening their files again.
	Holders []Holder
	// Usage is from the last probe that was answered, and ProbeTime from the last of all.
	Usage     watcher.Usage
	ProbeTime time.Duration
	// StateError is set while the checkpoint of the volume's containers cannot be read.
	StateError error
	// Unidentified holds the paths of the node's CSI mounts whose volume is not known. Any could be this one's.
	Unidentified []string
	// Gone is true in the last report of a volume that has left the node.
	Gone bool
}

// Pods returns the UIDs of the pods that use the volume.
func (v Volume) Pods() []string {
	return v.pods(func(Mount) bool { return true })
}

// PodName returns "namespace/name" for one of the volume's pods, or else its UID.
func (v Volume) PodName(uid string) string {
	for _, m := range v.Mounts {
		if m.Pod.UID == uid && m.Pod.Name != "" {
			return m.Pod.Namespace + "/" + m.Pod.Name
		}
	}
	return uid
}

// AffectedPods returns the UIDs of the pods that the volume fails, or of all
// its pods if the fault is at the staging path alone.
func (v Volume) AffectedPods() []string {
	if pods := v.pods(func(m Mount) bool { return v.HealthAt(m.Path).Faulty() }); len(pods) > 0 {
		return pods
	}
	return v.Pods()
}

func (v Volume) pods(keep func(Mount) bool) []string {
	pods := []string{}
	for _, m := range v.Mounts {
		if m.Pod.UID != "" && keep(m) {
			pods = append(pods, m.Pod.UID)
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// HealthAt returns the volume's health as the user of one path meets it, in its
// containers too. For a path that is not the volume's, it returns the worst.
func (v Volume) HealthAt(path string) Health {
	m, found := v.MountAt(path)
	switch {
	case !found:
		return v.Health
	case v.Condition != Unhealthy:
		return m.Pod.Fault.health()
	case m.Faulty():
		return m.Health
	}
	for _, bind := range v.Binds {
		if bind.Target == path && bind.Faulty() {
			return bind.Health
		}
	}
	return m.Pod.Fault.health()
}

// MountAt returns the volume's mount at path.
func (v Volume) MountAt(path string) (Mount, bool) {
	i := slices.IndexFunc(v.Mounts, func(m Mount) bool { return m.Path == path })
	if i < 0 {
		return Mount{}, false
	}
	return v.Mounts[i], true
}

// Subject returns the keys of an event about this volume and these of its pods.
func (v Volume) Subject(pods []string) event.Volume {
	subject := event.Volume{Driver: v.ID.Driver, Handle: v.ID.Handle, Pods: pods, Reason: v.Reason, Outage: v.Outage}
	for _, m := range v.Mounts {
		if subject.Server == "" || (m.Faulty() && m.Server != "") {
			subject.Server = m.Server
		}
		if names := m.Pod.Names; names.Name != "" && slices.Contains(pods, m.Pod.UID) {
			subject.Namespaces = including(subject.Namespaces, names.Namespace)
			subject.PodNames = including(subject.PodNames, names.Namespace+"/"+names.Name)
			if names.Claim != "" {
				subject.Claims = including(subject.Claims, names.Namespace+"/"+names.Claim)
			}
		}
	}
	return subject
}

// including returns a sorted set with value in it.
func including(set []string, value string) []string {
	if i, found := slices.BinarySearch(set, value); !found {
		return slices.Insert(slices.Clone(set), i, value)
	}
	return set
}
