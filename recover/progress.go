package recover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Progress is how the repair of a volume stands.
type Progress struct {
	// Attempts counts those of the open outage. NextAttempt is zero if none is planned.
	Attempts    int
	NextAttempt time.Time
	// Cause and Detail say why the outage goes on. An unhealthy volume always has them.
	Cause  event.Cause
	Detail string
	// Stalled is true from the outage's RecoveryStalled on. Outage names the outage that all of this is about.
	Stalled bool
	Outage  string
	// Alternative is the one in use, counted from 1, or 0 for the original.
	Alternative int
	Address     string
	// Split says which server has which pods, while there is more than one.
	Split string
	// Hold is zero unless the volume is FUSE, and its driver has a hold.
	Hold volume.Hold
}

// Progress returns how a volume's repair stands, without waiting for it.
func (h *Healer) Progress(id volume.ID) Progress {
	p := h.progress(id)
	if v, _ := h.volumes.Get(id); v.Condition == volume.Unhealthy && v.Outage != p.Outage {
		p = Progress{Cause: event.Queued, Detail: "the fault has just been found", Alternative: p.Alternative, Address: p.Address, Split: p.Split}
	}
	p.Hold = h.holder.Status(id)
	return p
}

func (h *Healer) progress(id volume.ID) Progress {
	h.mu.Lock()
	defer h.mu.Unlock()
	if j := h.jobs[id]; j != nil {
		return j.standing.Progress
	}
	return Progress{}
}

// standing is what others can read of a job. It has a timer of its own, so that an attempt which waits cannot put off its stall.
type standing struct {
	Progress
	// passingSince is since when the cause has been one that mostly passes by itself.
	passingSince time.Time
	// stallAt is zero if the outage does not stall for its present cause.
	stallAt time.Time
	alarm   *time.Timer
}

// explain says why an outage goes on, given what is to be done now. It has an answer for every decision.
func (j *job) explain(v volume.Volume, d decision) Skip {
	switch last := j.outage.obstacle; {
	case !d.empty() && j.ticket != nil && last.Cause != event.AttemptsFail:
		return Skip{Cause: event.Queued, Detail: errQueued.Error()}
	case !d.empty() && last.Cause != "":
		return last
	case !d.empty() && j.retry.flapping():
		return Skip{Cause: event.Flapping, Detail: fmt.Sprintf("the volume was repaired more than %d times in %v, so the next repair waits", flapLimit, flapWindow)}
	case !d.empty():
		return Skip{Cause: event.Queued, Detail: "the volume changed during the last attempt, and another follows"}
	case d.skip != nil && d.skip.Cause == last.Cause && d.skip.Cause == event.LeftToDriver: // the attempt knows why
		return last
	case d.skip != nil:
		return *d.skip
	}
	waited := "the volume"
	if i := slices.IndexFunc(v.Mounts, func(m volume.Mount) bool { return m.Unknown }); i >= 0 {
		waited = v.Mounts[i].Path
	}
	return Skip{Cause: event.Unverified, Detail: fmt.Sprintf("nothing is left that a repair could replace, and %s has yet to answer a probe", waited)}
}

// publishWait shows what an attempt is waiting for. The error of one that failed before it says more.
func (j *job) publishWait(v volume.Volume, why Skip) {
	if shown := j.healer.progress(j.id); shown.Cause != event.AttemptsFail {
		j.publish(v, why)
	}
}

// publish makes the job's state visible, and has the outage stall in time.
func (j *job) publish(v volume.Volume, why Skip) {
	h, p := j.healer, Progress{Alternative: j.journal.InUse.Number, Address: j.journal.InUse.Address, Split: j.split}
	if v.Outage != "" && v.Outage == j.outage.id {
		p.Outage, p.Attempts, p.Cause, p.Detail = v.Outage, j.outage.attempts, why.Cause, why.Detail
		if p.NextAttempt = why.until; time.Now().Before(j.retry.notBefore) {
			p.NextAttempt = j.retry.notBefore
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &j.standing
	if s.alarm != nil {
		s.alarm.Stop()
	}
	if s.update(p, v.Since, h.opts); !s.stallAt.IsZero() {
		s.alarm = time.AfterFunc(time.Until(s.stallAt), j.announceStall)
	}
}

// update works out when an outage that began at since stalls.
func (s *standing) update(p Progress, since time.Time, opts Options) {
	if s.Outage != p.Outage {
		s.Stalled = false
	}
	if s.Outage != p.Outage || (s.Cause == event.HangGrace) != (p.Cause == event.HangGrace) {
		s.passingSince = time.Time{}
	}
	p.Stalled, s.stallAt = s.Stalled, time.Time{}
	s.Progress = p
	least := opts.leastBeforeStall(p.Cause)
	if s.passingSince = cmp.Or(s.passingSince, time.Now()); least == 0 {
		s.passingSince = time.Time{}
	}
	if p.Outage != "" && !p.Stalled && stalls(p.Cause) {
		s.stallAt = slices.MaxFunc([]time.Time{since.Add(opts.StallAfter), s.passingSince.Add(least)}, time.Time.Compare)
	}
}

func (j *job) announceStall() {
	h := j.healer
	v, _ := h.volumes.Get(j.id)
	h.mu.Lock()
	s := &j.standing
	due := h.ctx != nil && v.Outage == s.Outage && !s.Stalled && !s.stallAt.IsZero() && !time.Now().Before(s.stallAt)
	if !due {
		h.mu.Unlock()
		return
	}
	s.Stalled = true
	stalled := event.RecoveryStalled{Volume: subjectOf(v), Downtime: event.Duration(time.Since(v.Since)), Cause: s.Cause, Detail: s.Detail}
	h.working.Add(1)
	h.mu.Unlock()
	defer h.working.Done()
	h.opts.Events.Emit(stalled)
}

// stalls reports whether an outage that lasts for this cause is a recovery that
// has stalled, rather than one that nobody asked for.
func stalls(cause event.Cause) bool {
	return !slices.Contains([]event.Cause{
		event.ReportOnly, event.Paused, event.NamespaceExcluded, event.OtherHealer,
		event.NotRepairable, event.BlockBacked, event.PodTerminating,
	}, cause)
}

// leastBeforeStall is how long a cause that mostly passes by itself must last to be a stall. The outage may
// be older than StallAfter when its first attempt begins: after a pause, a long grace, or a restart of the monitor.
func (opts Options) leastBeforeStall(cause event.Cause) time.Duration {
	switch cause {
	case event.InProgress, event.Queued, event.Flapping, event.Unverified:
		return 2 * opts.CallTimeout
	case event.DriverAway, event.KubeletCall:
		return min(opts.StallAfter, 2*opts.CallTimeout)
	case event.HangGrace: // each pod that arrives, and hangs too, has it begin again
		return opts.HangGrace + opts.StallAfter
	default:
		return 0
	}
}
