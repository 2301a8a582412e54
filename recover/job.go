package recover

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry"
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
	// The healer's lock guards these. A job is active while each check of its volume concerns it.
	running, active bool
	alarm           *time.Timer
	progress        Progress

	// turn guards the rest. It is held for a whole attempt, by the job or by Heal.
	turn        sync.Mutex
	journal     *journal.File
	loaded      bool
	triedByHand bool // whether Heal has made an attempt
	retry       retry
	outage      outageLog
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
	} else if !more && !present && j.progress.Alternative == 0 {
		delete(h.jobs, j.id)
	}
	return true
}

// step does what is due, and returns when to look again if no check comes first.
func (j *job) step(ctx context.Context) (next time.Time, more bool) {
	j.turn.Lock()
	defer j.turn.Unlock()
	defer j.publishProgress()
	began, v := time.Now(), j.current()
	if j.hurried.Swap(false) {
		j.retry.reset()
		j.outage.selfRepairing = false
	}
	repairs := j.healer.opts.Heals(j.id.Driver)
	if j.outdated.Swap(false) || !j.loaded {
		j.loaded = j.journal.Load() == nil
	}
	// What this monitor began by hand it also finishes; what another did, only if it repairs the driver's volumes.
	finishes := j.loaded && (repairs || j.triedByHand)

	if left := j.outage.leftAs; left != "" && left != faultsOf(v) {
		j.retry.notBefore = time.Time{} // the wait was for another state of things
	}
	d := decide(j.healer.situation(v, repairs, &j.journal.Journal, &j.outage))
	if d.skip != nil {
		j.outage.skipped(v, d.skip, d.empty())
	}
	if time.Now().After(j.retry.notBefore) && (!d.empty() || (finishes && needsRecovery(&j.journal.Journal, v))) {
		t := recoveryOnly
		if repairs {
			t = automatic
		}
		a, err := j.attempt(ctx, t)
		j.attempted(ctx, a, err)
		v = j.current()
	}

	soonest := func(t time.Time) {
		if t.After(began) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	if v.Condition == volume.Unhealthy {
		stallAt := v.Since.Add(j.healer.opts.StallAfter)
		j.outage.announceStall(v, stallAt)
		soonest(stallAt)
		soonest(j.outage.obstacle.until)
		if d.skip != nil {
			soonest(d.skip.until)
		}
		if !d.empty() {
			soonest(time.Now().Add(max(time.Until(j.retry.notBefore), time.Millisecond)))
		}
		more = true
	}
	if finishes && (j.journal.Unfinished() || needsRecovery(&j.journal.Journal, v)) {
		soonest(time.Now().Add(recoverEvery))
		more = true
	}
	return next, more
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

func (j *job) attempt(ctx context.Context, t trigger) (*attempt, error) {
	a := &attempt{healer: j.healer, id: j.id, trigger: t, journal: j.journal, outage: &j.outage}
	a.volume, _ = j.healer.volumes.Get(j.id)
	return a, asSkip(a.begin(ctx))
}

// attempted sets the next wait, and reports how an attempt ended.
func (j *job) attempted(ctx context.Context, a *attempt, err error) {
	j.outage.leftAs = faultsOf(a.volume)
	skip, skipped := errors.AsType[*Skip](err)
	switch {
	case ctx.Err() != nil, errors.Is(err, errChanged), errors.Is(err, registry.ErrPreempted), errors.Is(err, registry.ErrNoVolume):
		j.retry.notBefore = time.Now().Add(firstWait)
	case err == nil && a.volume.Condition != volume.Unhealthy:
		if a.changed {
			j.retry.repaired()
		}
		if needsRecovery(&j.journal.Journal, a.volume) {
			j.retry.failed(nil)
		}
	case skipped:
		j.outage.skipped(a.volume, skip, true)
		if wait := j.retry.failed(nil); skip.Cause == event.OtherHealer {
			j.retry.notBefore = time.Now().Add(min(wait, recoverEvery)) // it may be on its way out
		}
	case err != nil:
		j.outage.attempts++
		j.outage.obstacle = Skip{Cause: event.AttemptsFail, Detail: err.Error()}
		wait := j.retry.failed(err)
		if a.volume.Condition == volume.Unhealthy {
			j.healer.opts.Events.Emit(event.RemountFailed{
				Volume: subjectOf(a.volume), Attempt: j.outage.attempts, RetryIn: event.Duration(wait), Error: err.Error(),
			})
		}
	default: // what is left was refused, or is not ours to repair
		j.retry.failed(nil)
	}
}

// faultsOf sums up what is wrong, for telling whether it has changed.
func faultsOf(v volume.Volume) string {
	var sum strings.Builder
	for _, m := range v.Mounts {
		fmt.Fprintln(&sum, m.Path, m.Reason, m.Layers)
	}
	for _, bind := range v.Binds {
		if bind.Reason == event.StaleBind {
			fmt.Fprintln(&sum, bind.Container.ID, bind.Path, bind.Dead)
		}
	}
	return sum.String()
}

func (j *job) healNow(ctx context.Context, dry bool) ([]string, error) {
	j.turn.Lock()
	defer j.turn.Unlock()
	defer j.publishProgress()
	if j.current().Condition != volume.Unhealthy {
		return nil, ErrNothingToRepair
	}
	j.outage.selfRepairing = false
	t := byHand
	if dry {
		t = dryRun
	}
	a, err := j.attempt(ctx, t)
	if !dry {
		j.triedByHand = true
		j.attempted(ctx, a, err)
	}
	if errors.Is(err, errChanged) && a.volume.Condition != volume.Unhealthy {
		return nil, ErrNothingToRepair
	}
	if err == nil && !dry && a.volume.Condition == volume.Unhealthy {
		return a.steps, &Skip{Cause: j.outage.obstacle.Cause, Detail: j.outage.obstacle.Detail}
	}
	return a.steps, err
}

func (j *job) publishProgress() {
	p := Progress{Alternative: j.journal.InUse.Number, Address: j.journal.InUse.Address}
	if j.outage.id != "" {
		p.Outage, p.Stalled = j.outage.id, j.outage.stalled
		p.Attempts, p.Cause, p.Detail = j.outage.attempts, j.outage.obstacle.Cause, j.outage.obstacle.Detail
		if p.NextAttempt = j.outage.obstacle.until; time.Now().Before(j.retry.notBefore) {
			p.NextAttempt = j.retry.notBefore
		}
	}
	j.healer.mu.Lock()
	defer j.healer.mu.Unlock()
	j.progress = p
	j.healer.holder.Reconsider(j.id)
}
