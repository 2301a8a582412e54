package recover

import (
	"time"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func subjectOf(volume registry.Volume) event.Volume { return volume.Subject(volume.AffectedPods()) }

// once emits e unless this outage has had an event of its kind about the same thing.
func (j *job) once(e event.OfVolume, about string) {
	key := event.Name(e) + " " + about
	if j.outage.said[key] || e.Subject().Outage == "" {
		return
	}
	if j.outage.said == nil {
		j.outage.said = map[string]bool{}
	}
	j.outage.said[key] = true
	j.healer.opts.Events.Emit(e)
}

// skipped reports a fault that is left alone. It is the obstacle if nothing else is being done.
func (j *job) skipped(volume registry.Volume, skip *Skip, obstacle bool) {
	if obstacle {
		j.outage.obstacle = *skip
	}
	if skip.Cause != event.HangGrace { // waiting is not yet a decision
		j.once(event.RepairSkipped{Volume: subjectOf(volume), Cause: skip.Cause, Detail: skip.Detail}, string(skip.Cause))
	}
}

func (j *job) refused(volume registry.Volume, pod string, why *Skip) {
	j.outage.obstacle = *why
	j.once(event.PodRestartNeeded{Volume: volume.Subject([]string{pod}), Cause: why.Cause, Detail: why.Detail}, pod)
}

func (j *job) announceStall(volume registry.Volume, at time.Time) {
	if why := j.outage.obstacle; stalls(why.Cause) && !time.Now().Before(at) {
		j.once(event.RecoveryStalled{
			Volume: subjectOf(volume), Downtime: event.Duration(time.Since(volume.Since)), Cause: why.Cause, Detail: why.Detail,
		}, "")
	}
}

// stateFailed reports trouble with the state directory once, and turns it into a Skip.
func (j *job) stateFailed(err error) *Skip {
	if j.stateError == "" {
		j.healer.opts.Events.Emit(event.StateFailed{Path: j.journalPath(), Error: err.Error()})
	}
	j.stateError = err.Error()
	return skipf(event.StateUnusable, "%v", err)
}
