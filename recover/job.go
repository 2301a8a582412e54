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
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// job is the care of one volume.
type job struct {
	healer  *Healer
	id      registry.VolumeID
	poke    pace.Signal
	hurried atomic.Bool
	// The healer's lock guards these. A job is active while each check of its volume concerns it.
	running, active bool
	alarm           *time.Timer
	progress        Progress

	// turn guards the rest. It is held for a whole attempt, by the job or by Heal.
	turn            sync.Mutex
	journal, stored journal
	loaded          bool
	triedByHand     bool // whether Heal has made an attempt
	stateError      string
	retry           retry
	outage          outageNotes
}

// outageNotes is what a job has done and said about the open outage.
type outageNotes struct {
	id          string
	attempts    int
	selfMending bool
	// leftAs is how the last attempt left the volume.
	leftAs string
	// obstacle is why the outage goes on.
	obstacle Skip
	said     map[string]bool
}

// tidyEvery is how often a job looks for what no check of its volume would show.
const tidyEvery = time.Second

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
	began, volume := time.Now(), j.current()
	if j.hurried.Swap(false) {
		j.retry.reset()
		j.outage.selfMending = false
	}
	heals := j.healer.opts.Heals(j.id.Driver)
	if !j.loaded {
		j.loaded = j.loadJournal() == nil
	}
	// What this monitor began by hand it also finishes; what another did, only if it heals the driver.
	tending := j.loaded && (heals || j.triedByHand)

	if left := j.outage.leftAs; left != "" && left != faultsOf(volume) {
		j.retry.notBefore = time.Time{} // the wait was for another state of things
	}
	d := decide(j.situation(volume, heals))
	if d.skip != nil {
		j.skipped(volume, d.skip, d.empty())
	}
	if time.Now().After(j.retry.notBefore) && (!d.empty() || (tending && j.untidy(volume))) {
		j.attempted(ctx, j.attempt(ctx, request{allowed: heals}))
		volume = j.current()
	}

	soonest := func(t time.Time) {
		if t.After(began) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	if volume.Condition == registry.Unhealthy {
		stallAt := volume.Since.Add(j.healer.opts.StallAfter)
		j.announceStall(volume, stallAt)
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
	if tending && (j.journal.interrupted() || j.journal.Repairing || len(j.journal.Doubts) > 0 || j.untidy(volume)) {
		soonest(time.Now().Add(tidyEvery))
		more = true
	}
	return next, more
}

// current returns the volume, and starts afresh if its outage is another.
func (j *job) current() registry.Volume {
	volume, _ := j.healer.volumes.Get(j.id)
	if volume.Outage != j.outage.id {
		j.outage = outageNotes{id: volume.Outage}
		if volume.Outage != "" {
			j.retry.outageOpened()
		}
	}
	return volume
}

func (j *job) situation(volume registry.Volume, allowed bool) situation {
	return situation{
		volume: volume, policy: j.healer.opts.Policy(), allowed: allowed, selfMending: j.outage.selfMending,
		resumed: j.journal.Repairing, hangGrace: j.healer.opts.HangGrace, now: time.Now(),
	}
}

// attempted sets the next wait, and reports how an attempt ended.
func (j *job) attempted(ctx context.Context, a *attempt) {
	j.outage.leftAs = faultsOf(a.volume)
	skip, skipped := errors.AsType[*Skip](a.err)
	switch {
	case ctx.Err() != nil, errors.Is(a.err, errChanged), errors.Is(a.err, registry.ErrPreempted), errors.Is(a.err, registry.ErrNoVolume):
		j.retry.notBefore = time.Now().Add(firstWait)
	case a.err == nil && a.volume.Condition != registry.Unhealthy:
		if a.changed {
			j.retry.repaired()
		}
		if j.untidy(a.volume) {
			j.retry.failed(nil)
		}
	case skipped:
		j.skipped(a.volume, skip, true)
		if wait := j.retry.failed(nil); skip.Cause == event.OtherHealer {
			j.retry.notBefore = time.Now().Add(min(wait, tidyEvery)) // it may be on its way out
		}
	case a.err != nil:
		j.outage.attempts++
		j.outage.obstacle = Skip{Cause: event.AttemptsFail, Detail: a.err.Error()}
		wait := j.retry.failed(a.err)
		if a.volume.Condition == registry.Unhealthy {
			j.healer.opts.Events.Emit(event.RemountFailed{
				Volume: subjectOf(a.volume), Attempt: j.outage.attempts, RetryIn: event.Duration(wait), Error: a.err.Error(),
			})
		}
	default: // what is left was refused, or is not ours to mend
		j.retry.failed(nil)
	}
}

// faultsOf sums up what is wrong, for telling whether it has changed.
func faultsOf(volume registry.Volume) string {
	var sum strings.Builder
	for _, m := range volume.Mounts {
		fmt.Fprintln(&sum, m.Path, m.Reason, m.Layers)
	}
	for _, bind := range volume.Binds {
		if bind.Reason == event.StaleBind {
			fmt.Fprintln(&sum, bind.Container.ID, bind.Path, bind.Dead)
		}
	}
	return sum.String()
}

func (j *job) healNow(ctx context.Context, dryRun bool) ([]string, error) {
	j.turn.Lock()
	defer j.turn.Unlock()
	defer j.publishProgress()
	if j.current().Condition != registry.Unhealthy {
		return nil, ErrNothingToRepair
	}
	j.outage.selfMending = false
	a := j.attempt(ctx, request{allowed: true, byHand: true, dryRun: dryRun})
	if !dryRun {
		j.triedByHand = true
		j.attempted(ctx, a)
	}
	if errors.Is(a.err, errChanged) && a.volume.Condition != registry.Unhealthy {
		return nil, ErrNothingToRepair
	}
	if a.err == nil && !dryRun && a.volume.Condition == registry.Unhealthy {
		return a.steps, &Skip{Cause: j.outage.obstacle.Cause, Detail: j.outage.obstacle.Detail}
	}
	return a.steps, a.err
}

func (j *job) publishProgress() {
	p := Progress{Alternative: j.journal.InUse.Number, Address: j.journal.InUse.Address}
	if j.outage.id != "" {
		p.Outage, p.Stalled = j.outage.id, j.outage.said["RecoveryStalled "]
		p.Attempts, p.Cause, p.Detail = j.outage.attempts, j.outage.obstacle.Cause, j.outage.obstacle.Detail
		if p.NextAttempt = j.outage.obstacle.until; time.Now().Before(j.retry.notBefore) {
			p.NextAttempt = j.retry.notBefore
		}
	}
	j.healer.mu.Lock()
	defer j.healer.mu.Unlock()
	j.progress = p
}
