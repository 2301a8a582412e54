package volume

import (
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// PodState is what is known of a pod's life.
type PodState int

// The states of a pod.
const (
	PodUnknown PodState = iota // there is nobody to ask
	PodRunning                 // or about to run
	PodLeaving                 // being deleted, finished or gone
)

// Pod is the user of a target path.
type Pod struct {
	UID   string
	State PodState
	// Names is filled in once the pod's mount has had a fault.
	Names
	// OutOfReach is event.Sandboxed or event.ContainersHidden if the mounts in the
	// pod's containers can be neither seen nor replaced.
	OutOfReach event.Cause
	// Fault is set while the pod cannot use the volume for a reason that no remount will end.
	Fault PodFault
}

// Names are what people call a pod and its claim on a volume.
type Names struct {
	Namespace, Name, Claim string
}

// PodFault says why one pod cannot use a volume. Its zero value says that nothing is known to be wrong.
type PodFault struct {
	Cause  event.Cause `json:"cause"`
	Detail string      `json:"detail"`
	Since  time.Time   `json:"since"`
	// RestartNeeded is false while the application still has time to open its
	// files again, and for a pod that is going away.
	RestartNeeded bool `json:"restartNeeded"`
	// Ignored is true for OpenFiles in a pod whose author says that the application copes. No restart is then needed.
	Ignored bool `json:"ignored,omitempty"`
	// Outage and Reason are those of the outage that the fault began in, which may have closed.
	Outage string       `json:"outage,omitempty"`
	Reason event.Reason `json:"reason,omitempty"`
}

// Faulty reports whether something is wrong.
func (f PodFault) Faulty() bool { return f.Cause != "" }

func (f PodFault) health() Health {
	switch {
	case !f.Faulty() || f.Ignored:
		return Health{}
	case f.Cause == event.PermissionsLost:
		return Health{Reason: event.AccessDenied, Error: f.Detail}
	default:
		return Health{Reason: event.StaleBind, Error: f.Detail}
	}
}
