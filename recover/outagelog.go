package recover

import (
	"time"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// outageLog is what a job has done and reported in the open outage.
type outageLog struct {
	events event.Sink
	id     string
	// attempts counts those that failed.
	attempts int
	// selfRepairing is true if the driver has been found to repair the host itself.
	selfRepairing bool
	// leftAs is how the last attempt left the volume.
	leftAs string
	// obstacle is why the outage goes on.
	obstacle Skip
	stalled  bool
	reported map[reported]bool
}

type reported struct{ event, about string }

func subjectOf(v volume.Volume) event.Volume { return v.Subject(v.AffectedPods()) }

// once emits e unless this outage has had an event of its kind about the same thing.
func (o *outageLog) once(e event.OfVolume, about string) {
	key := reported{event.Name(e), about}
	if o.reported[key] || e.Subject().Outage == "" {
		return
	}
	if o.reported == nil {
		o.reported = map[reported]bool{}
	}
	o.reported[key] = true
	o.events.Emit(e)
}

// skipped reports a fault that is left alone. It is the obstacle if nothing else is being done.
func (o *outageLog) skipped(v volume.Volume, skip *Skip, obstacle bool) {
	if obstacle {
		o.obstacle = *skip
	}
	if skip.Cause != event.HangGrace { // waiting is not yet a decision
		o.once(event.RepairSkipped{Volume: subjectOf(v), Cause: skip.Cause, Detail: skip.Detail}, string(skip.Cause))
	}
}

func (o *outageLog) announceStall(v volume.Volume, at time.Time) {
	if why := o.obstacle; stalls(why.Cause) && !time.Now().Before(at) {
		o.stalled = true
		o.once(event.RecoveryStalled{Volume: subjectOf(v), Downtime: event.Duration(time.Since(v.Since)), Cause: why.Cause, Detail: why.Detail}, "")
	}
}
