package recover

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// job is the care of one volume.
type job struct {
	healer  *Healer
	id      volume.ID
	poke    pace.Signal
	hurried atomic.Bool
	// outdated is true if a hold has written the journal since it was loaded.
	outdated atomic.Bool
	// requested is true if a call of kubelet's has succeeded since the last step, and so brought a request.
	requested atomic.Bool
	// filing is held by those who change the stored journal without the volume's lease, and by a hold.
	filing sync.Mutex
	// The healer's lock guards these. A job is active while each check of its volume concerns it.
	running, active bool
	alarm           *time.Timer
	standing        standing
	arrived         []journal.Placement

	// turn guards the rest. It is held for a whole attempt, by the job or by Heal.
	turn        sync.Mutex
	journal     *journal.File
	loaded      bool
	triedByHand bool // whether Heal has made an attempt
	retry       retry
	ticket      *ticket // nil unless it is in line, or has yet to use its slot
	outage      outageLog
	split       string // as in Progress
}

// recoverEvery is how often a job looks for what no check of its volume would show.
const recoverEvery = time.Second

// run takes steps for as long as the job is poked. Between them it costs no goroutine.
func (j *job) run(ctx context.Context) {
	for {
		j.poke.Clear()
		if next, more := j.step(ctx); ctx.Err() != nil || j.rest(next, more) {
			return
		}
	}
}

// rest ends the goroutine unless it has been poked, and forgets a volume that has gone.
func (j *job) rest(until time.Time, more bool) bool {
	h := j.healer
	_, present := h.volumes.Get(j.id)
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(j.poke) > 0 {
		return false
	}
	if j.running, j.active = false, more; j.alarm != nil {
		j.alarm.Stop()
	}
	if !until.IsZero() {
		j.alarm = time.AfterFunc(time.Until(until), func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.start(j)
		})
	} else if !more && !present && j.standing.Alternative == 0 && len(j.arrived) == 0 {
		delete(h.jobs, j.id)
	}
	return true
}

// step does what is due, and returns when to look again if no check comes first.
func (j *job) step(ctx context.Context) (next time.Time, more bool) {
	j.turn.Lock()
	defer j.turn.Unlock()
	began, v := time.Now(), j.current()
	repairs := j.healer.opts.Heals(j.id.Driver)
	if j.outdated.Swap(false) || !j.loaded {
		j.loaded = j.journal.Load() == nil
	}
	// What this monitor began by hand it also finishes; what another did, only if it repairs the driver's volumes.
	finishes := j.loaded && (repairs || j.triedByHand)
	if finishes || len(j.healer.arrivals(j.id)) > 0 {
		j.followServers(v)
	}
	j.endWaits(ctx, v)

	d := j.decide(v, repairs)
	if d.skip != nil {
		j.outage.skipped(v, d.skip)
	}
	if due := time.Now().After(j.retry.notBefore) && (!d.empty() || (finishes && needsRecovery(&j.journal.Journal, v))); !due {
		j.leaveLine()
	} else if had := j.ticket; !had.waits() {
		t := recoveryOnly
		if repairs {
			t = automatic
		}
		_, _, _ = j.round(ctx, t) // it has reported how each attempt ended
		if j.ticket == had {      // it has not come as far as to need its slot
			j.leaveLine()
		}
		v = j.current()
		d = j.decide(v, repairs)
	}
	j.settle(v, d)

	soonest := func(t time.Time) {
		if t.After(began) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	if v.Condition == volume.Unhealthy {
		if d.skip != nil {
			soonest(d.skip.until)
		}
		soonest(d.graceEnds)
		if refusal := j.retry.refusal.skip(); refusal != nil {
			soonest(refusal.until)
			soonest(j.retry.refusal.lookAt)
		}
		if !d.empty() && j.ticket == nil {
			soonest(time.Now().Add(max(time.Until(j.retry.notBefore), time.Millisecond)))
		}
		more = true
	}
	if finishes && (j.journal.Unfinished() || needsRecovery(&j.journal.Journal, v)) {
		soonest(time.Now().Add(recoverEvery))
		more = true
	}
	return next, more || (finishes && len(j.journal.Moved) > 0 && v.Mounts != nil)
}

func (j *job) decide(v volume.Volume, allowed bool) decision {
	if v.Condition != volume.Unhealthy {
		return decision{}
	}
	s := j.healer.situation(v, allowed, &j.journal.Journal, &j.outage)
	s.refusal = j.retry.refusal.skip()
	return decide(s)
}

// settle shows how things stand until the next step.
func (j *job) settle(v volume.Volume, d decision) {
	var why Skip
	if v.Condition == volume.Unhealthy {
		why = j.explain(v, d)
	}
	j.publish(v, why)
	j.healer.holder.Reconsider(j.id)
}

// endWaits ends each wait that was for another state of things.
func (j *job) endWaits(ctx context.Context, v volume.Volume) {
	if j.hurried.Swap(false) {
		j.retry.reset()
		j.outage.selfRepairing = false
	}
	if before := j.outage.faults; before.mounts != nil {
		if j.noteFaults(v); j.outage.faults.newSince(before) {
			j.retry.outageOpened()
		} else if !j.outage.faults.same(before) {
			j.retry.notBefore = time.Time{}
		}
	}
	requested := j.requested.Swap(false)
	if requested && j.outage.obstacle.Cause == event.NoRequest {
		j.retry.notBefore = time.Time{}
	}
	if r := &j.retry.refusal; r.skip() != nil && (requested || !time.Now().Before(r.lookAt)) && r.changed(ctx, j.healer.opts.Mounter, v) {
		j.retry.reset()
	}
}

func (j *job) noteFaults(v volume.Volume) {
	j.outage.faults = faultsOf(situation{volume: v, calls: j.healer.volumes.OverdueCalls(j.id)})
}

// current returns the volume, and starts afresh if its outage is another.
func (j *job) current() volume.Volume {
	v, _ := j.healer.volumes.Get(j.id)
	j.retry.callsWait = j.healer.holder.Status(j.id).State == volume.Waiting
	if v.Outage != j.outage.id {
		j.outage = outageLog{events: j.outage.events, id: v.Outage}
		if v.Outage != "" {
			j.retry.outageOpened()
		}
	}
	return v
}

// attempted sets the next wait, and reports how an attempt ended.
func (j *job) attempted(ctx context.Context, a *attempt, err error) {
	if a.volume.Condition == volume.Unhealthy {
		j.noteFaults(a.volume)
	}
	if err == nil && a.changed {
		j.retry.repaired()
	}
	skip, skipped := errors.AsType[*Skip](err)
	switch {
	case interrupted(ctx, err):
		j.retry.notBefore = time.Now().Add(firstWait)
	case err == nil && a.volume.Condition != volume.Unhealthy:
		if needsRecovery(&j.journal.Journal, a.volume) {
			j.retry.failed(nil)
		}
	case skipped:
		j.outage.blocked(a.volume, skip)
		if wait := j.retry.failed(nil); skip.Cause == event.OtherHealer || skip.Cause == event.KubeletCall {
			j.retry.notBefore = time.Now().Add(min(wait, recoverEvery)) // it may be on its way out
		}
	case err != nil:
		j.failed(a, err)
	default: // what is left was refused, or is not ours to repair
		j.retry.failed(nil)
	}
}

func (j *job) failed(a *attempt, err error) {
	j.outage.attempts++
	j.outage.obstacle = Skip{Cause: event.AttemptsFail, Detail: err.Error()}
	wait := j.retry.failed(err)
	switch graceLeft := time.Until(j.journal.StayUntil); {
	case refusesCredentials(err):
		j.retry.refusal.begin(err, wait, a.mounter, a.volume.Mounts)
	case a.graceEnded: // the next server has had no attempt yet
		j.retry.reset()
		wait = j.retry.failed(err)
	case graceLeft > 0 && graceLeft < wait:
		wait, j.retry.notBefore = graceLeft, j.journal.StayUntil
	}
	if a.volume.Condition == volume.Unhealthy {
		j.healer.opts.Events.Emit(event.RemountFailed{
			Volume: subjectOf(a.volume), Attempt: j.outage.attempts, RetryIn: event.Duration(wait), Error: err.Error(),
		})
	}
}

func (j *job) healNow(ctx context.Context, dry bool) ([]string, error) {
	j.turn.Lock()
	defer j.turn.Unlock()
	defer func() {
		v := j.current()
		j.settle(v, j.decide(v, j.healer.opts.Heals(j.id.Driver)))
	}()
	if j.current().Condition != volume.Unhealthy {
		return nil, ErrNothingToRepair
	}
	j.outage.selfRepairing = false
	t := byHand
	if dry {
		t = dryRun
	}
	j.triedByHand = j.triedByHand || !dry
	a, steps, err := j.round(ctx, t)
	switch {
	case a.volume.Condition != volume.Unhealthy && errors.Is(err, errChanged):
		return nil, ErrNothingToRepair
	case a.volume.Condition == volume.Unhealthy && err == nil && !dry:
		return steps, new(j.explain(a.volume, j.decide(a.volume, true)))
	}
	return steps, err
}
