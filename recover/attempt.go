package recover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// finishGrace is how long an attempt may go on after its context ends, before it is undone.
const finishGrace = 3 * time.Second

// withFinishGrace returns a context that ends finishGrace after ctx does.
func withFinishGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	finishing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(finishGrace, cancel) })
	return finishing, func() { stop(); cancel() }
}

// trigger says who wants an attempt.
type trigger int

const (
	// recoveryOnly may put right what an earlier attempt left, and begin nothing.
	recoveryOnly trigger = iota
	automatic
	byHand
	dryRun
)

// attempt is one try at a volume: it takes the locks, makes a plan, and has it carried out.
type attempt struct {
	healer  *Healer
	id      volume.ID
	trigger trigger
	journal *journal.File
	outage  *outageLog
	// aside and refusal are as in situation.
	aside   setAside
	refusal *Skip
	// waitsFor shows what the attempt is about to wait for.
	waitsFor func(Skip)
	takeSlot func(ctx context.Context, p pool, waiting func() error) (release func(), err error)

	// volume is the latest view, and planned the decision for which a server was chosen.
	volume  volume.Volume
	planned decision
	mounter Mounter
	// steps describes the plan, and changed is true if anything was repaired.
	steps   []string
	changed bool
	// graceEnded is as in repair.
	graceEnded bool
}

// begin takes the driver's lock, a slot and the volume's lease, in that order.
// Servers are asked before the last two, so that a dead one holds up nobody.
func (a *attempt) begin(ctx context.Context) error {
	unlock, err := a.healer.locks.acquire(a.id.Driver)
	if _, skip := errors.AsType[*Skip](err); err != nil && !skip {
		return a.journal.Fail(err)
	} else if err != nil {
		return err
	}
	defer unlock()
	if err := a.journal.Load(); err != nil {
		return err
	}
	updateServers(&a.journal.Journal, a.volume)
	choice := a.chooseServer(ctx)
	if choice.err != nil && !needsRecovery(&a.journal.Journal, a.volume) && len(a.volume.Binds) == 0 {
		return choice.err
	}

	release, err := a.takeSlot(ctx, pool{a.id.Driver, choice.basis.lost}, func() error {
		if a.trigger < byHand && len(a.aside) == 0 { // the others cannot simply begin again
			return errQueued
		}
		a.waitsFor(Skip{Cause: event.Queued, Detail: errQueued.Error()})
		return nil
	})
	if err != nil {
		return err
	}
	defer release()
	finishing, cancel := withFinishGrace(ctx)
	defer cancel()
	host := remount.Host{Journal: a.journal, Held: &swap.Held{Release: a.healer.opts.Release}}
	leased, lease, err := a.healer.volumes.AcquireFree(finishing, a.id)
	if errors.Is(err, registry.ErrNoVolume) && a.trigger != dryRun {
		return a.recoverWithoutVolume(host)
	} else if err != nil {
		return err
	}
	defer lease.Release()
	defer host.Held.Close()
	host.Lease = lease
	a.volume, _ = a.healer.volumes.Get(a.id)
	r := &repair{
		opts: a.healer.opts, host: host, holder: a.healer.holder, lease: lease, outage: a.outage, stopping: finishing.Done(),
		volume: a.volume, choice: choice, situation: a.situation, writers: a.healer.writers, freeSlot: release,
	}
	defer func() {
		a.volume, a.mounter, a.changed, a.graceEnded = r.volume, r.mounter, r.report.Action != "", r.graceEnded
	}()
	return a.run(leased, r)
}

func (a *attempt) situation(v volume.Volume) situation {
	s := a.healer.situation(v, a.trigger != recoveryOnly, &a.journal.Journal, a.outage)
	s.aside, s.refusal = a.aside, a.refusal
	return s
}

func (a *attempt) chooseServer(ctx context.Context) serverChoice {
	s := a.situation(a.volume)
	a.planned = decide(s)
	planned := a.planned.remount
	choice := serverChoice{rule: s.policy.failoverFor(a.id), basis: s.basis(planned), at: time.Now()}
	if len(planned) > 0 {
		choice.candidate, choice.err = chooseServer(ctx, &a.journal.Journal, planned, choice.basis, choice.rule)
	}
	return choice
}

// run is the attempt proper, under the lease.
func (a *attempt) run(ctx context.Context, r *repair) (err error) {
	if needsRecovery(&a.journal.Journal, r.volume) && a.trigger != dryRun {
		err = r.recoverFromCrash(ctx)
	} else if a.trigger >= byHand { // whoever asked is shown the steps, so none may be missing
		err = r.refresh(ctx)
	}
	if err != nil {
		return err
	}
	s := a.situation(r.volume)
	d := decide(s)
	var hostErr error
	switch {
	case d.empty() && len(a.journal.Swaps) == 0:
		if d.skip != nil {
			return d.skip
		} else if a.trigger == dryRun {
			return nil
		}
		return r.finish()
	case len(d.remount) == 0:
	case s.basis(d.remount) != r.choice.basis:
		return errChanged
	default:
		if hostErr = cmp.Or(r.choice.err, r.mayMount(d.remount)); hostErr == nil {
			r.mounter, d.remount, hostErr = a.prepareMounter(ctx, r.volume, d.remount)
		}
	}
	if hostErr != nil {
		// Binds of the target paths that work can still be replaced.
		d = decision{rebind: slices.DeleteFunc(d.rebind, func(b volume.Bind) bool { return !r.works(sourceOf(r.volume, b).Target) })}
		if d.empty() {
			return hostErr
		}
	}
	if d, err = r.confirm(ctx, d); err != nil {
		return err
	}
	if a.steps = d.describe(r.choice.Server); a.trigger == dryRun {
		return hostErr
	}
	a.waitsFor(Skip{Cause: event.InProgress, Detail: "its mounts are being replaced"})
	return cmp.Or(a.blameDriver(ctx, r.mounter, r.carryOut(ctx, d)), hostErr)
}

// needsRecovery reports whether an earlier attempt has left something to be put right.
// The volume is the zero value if the inventory does not have it.
func needsRecovery(j *journal.Journal, v volume.Volume) bool {
	return (j.Repairing && v.Condition != volume.Unhealthy) || (v.Mounts == nil && len(j.Moved) > 0) || remount.NeedsRecovery(j, v)
}

// recoverWithoutVolume is for a volume that is not in the inventory: it has left, or a crash left it with no mount at all.
func (a *attempt) recoverWithoutVolume(host remount.Host) error {
	defer host.Held.Close()
	if err := host.RecoverFromCrash(a.volume); err != nil {
		return err
	}
	if slices.ContainsFunc(a.journal.Sites, remount.Mounted) ||
		slices.ContainsFunc(a.journal.Moved, func(p journal.Placement) bool { return remount.Mounted(p.Site) }) {
		a.healer.volumes.Refresh()
	} else {
		a.journal.Journal = journal.Journal{Mounting: a.journal.Mounting}
	}
	return errors.Join(a.journal.Save(), registry.ErrNoVolume)
}
