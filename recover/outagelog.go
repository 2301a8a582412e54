package recover

import (
	"slices"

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
	// faults is the volume's state at the last step. It is not set before the first attempt.
	faults faults
	// obstacle is what the last round of attempts met.
	obstacle Skip
	// movedTo is the alternative of the last VolumeFailedOver.
	movedTo  *int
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

// failedOver emits e, unless it is only the rest of a volume that has followed.
func (o *outageLog) failedOver(e event.VolumeFailedOver) {
	if o.movedTo == nil || *o.movedTo != e.Alternative || e.Outage == "" {
		o.movedTo = &e.Alternative
		o.events.Emit(e)
	}
}

// skipped reports a fault that is left alone.
func (o *outageLog) skipped(v volume.Volume, skip *Skip) {
	// Waiting is not yet a decision, and an attempt that failed has had its own line.
	if !slices.Contains([]event.Cause{event.HangGrace, event.Queued, event.AttemptsFail}, skip.Cause) {
		o.once(event.RepairSkipped{Volume: subjectOf(v), Cause: skip.Cause, Detail: skip.Detail}, string(skip.Cause))
	}
}

// blocked reports what has kept an attempt from a fault.
func (o *outageLog) blocked(v volume.Volume, skip *Skip) {
	o.obstacle = *skip
	o.skipped(v, skip)
}
