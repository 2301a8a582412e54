package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry"
)

// finishGrace is how long an attempt may go on after its context ends, before it is undone.
const finishGrace = 3 * time.Second

// request says what kind of attempt is wanted.
type request struct {
	allowed, byHand, dryRun bool
}

// attempt is one try at a volume, from taking its locks to verifying the result.
type attempt struct {
	*job
	request
	// attempts counts those of this outage that failed before.
	attempts int

	lease *registry.Lease
	rule  Failover
	// from is the server, as it was chosen at a time and on some premises.
	from     candidate
	chosen   time.Time
	premises premises
	mounter  Mounter
	held     held
	// remounted holds the paths that this attempt has mounted and verified.
	remounted []string
	// answered is the last of their filesystems to have answered a probe.
	answered uint64
	rebinding

	// volume is the latest view. changed is true if anything was mended.
	volume  registry.Volume
	steps   []string
	changed bool
	err     error
}

func (j *job) attempt(ctx context.Context, req request) *attempt {
	a := &attempt{job: j, request: req, attempts: j.outage.attempts}
	a.volume, _ = j.healer.volumes.Get(j.id)
	a.err = a.begin(ctx)
	return a
}

// begin takes the driver's lock, a slot and the volume's lease, in that order.
// Servers are asked before the last two, so that a dead one holds up nobody.
func (a *attempt) begin(ctx context.Context) error {
	unlock, err := a.healer.locks.acquire(a.id.Driver)
	if _, skip := errors.AsType[*Skip](err); err != nil && !skip {
		return a.stateFailed(err)
	} else if err != nil {
		return err
	}
	defer unlock()
	if err := a.loadJournal(); err != nil {
		return err
	}
	a.forgetIfReplaced()
	s := a.situation(a.volume, a.allowed)
	a.rule = s.policy.failoverFor(a.id)
	planned := decide(s).remount
	a.premises, a.chosen = premisesOf(a.volume, planned), time.Now()
	var noServer error
	if len(planned) > 0 {
		if a.from, noServer = a.chooseServer(ctx, planned, a.premises.stays, a.rule); noServer != nil && !a.untidy(a.volume) && len(a.volume.Binds) == 0 {
			return noServer
		}
	}

	release, err := a.healer.takeSlot(ctx, pool{a.id.Driver, a.premises.lost})
	if err != nil {
		return err
	}
	defer release()
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishGrace, cancel) })()
	leased, lease, err := a.healer.volumes.Acquire(patient, a.id)
	if errors.Is(err, registry.ErrNoVolume) {
		return a.tidyWithoutVolume()
	} else if err != nil {
		return err
	}
	defer lease.Release()
	a.lease = lease
	defer a.held.release(a.healer.opts.Release)
	return a.run(leased, noServer)
}

// run is the attempt proper. noServer says why no server was chosen, if one was needed.
func (a *attempt) run(ctx context.Context, noServer error) (err error) {
	a.lease.Supersede(a.journal.Superseded)
	if a.untidy(a.volume) && !a.dryRun {
		if err := a.tidy(ctx); err != nil {
			return err
		}
	}
	if err := a.look(ctx, a.lease.Known); err != nil {
		return err
	}
	// A mount that kubelet has only just made may not have been read from the table
	// yet. And whoever asked for this attempt is shown its steps, so none may be missing.
	if a.byHand || slices.ContainsFunc(a.volume.Mounts, func(m registry.Mount) bool { return m.Layers == 0 && !m.Faulty() }) {
		if err := a.look(ctx, a.lease.Verify); err != nil {
			return err
		}
	}
	d := decide(a.situation(a.volume, a.allowed))
	switch {
	case d.empty() && len(a.journal.Swaps) == 0:
		if d.skip != nil {
			return d.skip
		}
		return a.finish()
	case len(d.remount) == 0:
	case premisesOf(a.volume, d.remount) != a.premises:
		return errChanged
	case noServer != nil:
		err = noServer
	default:
		d.remount, err = a.prepare(ctx, d.remount)
	}
	if err != nil {
		// Binds of the target paths that work can still be mended.
		d.rebind = slices.DeleteFunc(d.rebind, func(b registry.Bind) bool { return !a.works(b.Target) })
		if d.remount = nil; d.empty() {
			return err
		}
	}
	if err := a.confirm(ctx, d); err != nil {
		return err
	}
	if a.describe(d); a.dryRun {
		return err
	}
	return cmp.Or(a.mend(ctx, d), err)
}

func (a *attempt) look(ctx context.Context, how func(context.Context) (registry.Volume, error)) error {
	volume, err := how(ctx)
	if err == nil {
		a.volume = volume
	}
	return err
}

// works reports whether a target path is fit to be copied.
func (a *attempt) works(path string) bool {
	m, found := a.volume.MountAt(path)
	return slices.Contains(a.remounted, path) || (found && !m.Faulty() && m.Layers > 0)
}

// lateRounds bounds how often binds are mended that appeared during the attempt.
const lateRounds = 3

// mend carries a decision out: the host first, then the binds, then the proof.
func (a *attempt) mend(ctx context.Context, d decision) error {
	a.journal.Sites, a.journal.Repairing = sitesOf(a.volume.Mounts), true
	a.owed, a.pending = slices.Clone(a.journal.Swaps), slices.Clone(a.journal.Swaps)
	a.expect(d)
	hostErr := a.remount(ctx, d)
	for range lateRounds {
		a.rebind(ctx, func(registry.Bind) bool { return true })
		a.recordReplaced()
		a.reportHiddenFiles(d)
		if err := a.look(ctx, a.lease.Verify); err != nil {
			return cmp.Or(hostErr, err)
		}
		if err := a.unstack(ctx); err != nil {
			return cmp.Or(hostErr, err)
		}
		late := decide(a.situation(a.volume, a.allowed)).rebind
		d = decision{rebind: slices.DeleteFunc(late, func(b registry.Bind) bool { return among(a.tried, b) || !a.works(b.Target) })}
		if d.empty() || a.checkPendingWrites(ctx, d) != nil {
			break
		}
		a.expect(d)
	}
	if err := cmp.Or(hostErr, a.bindErr, a.unmended()); err != nil {
		return err
	}
	return a.finish()
}

// unmended names what the attempt thought it had mended, and the last check found faulty.
func (a *attempt) unmended() error {
	for _, m := range a.volume.Mounts {
		if slices.Contains(a.remounted, m.Path) && m.Faulty() {
			return fmt.Errorf("%s failed again at once: %s", m.Path, m.Error)
		}
	}
	for _, bind := range a.volume.Binds {
		if bind.Faulty() && a.hasReplaced(bind) {
			return fmt.Errorf("%s in pod %s failed again at once: %s", bind.Path, bind.Pod, bind.Error)
		}
	}
	return nil
}

// finish closes the journal's record of the repair if the volume works.
func (a *attempt) finish() error {
	if a.dryRun {
		return nil
	}
	if a.volume.Condition != registry.Unhealthy {
		a.journal.Repairing, a.journal.Superseded, a.journal.Failed = false, nil, nil
	}
	return a.saveJournal()
}

// describe lists the steps, for a person who asked for this attempt.
func (a *attempt) describe(d decision) {
	from := ""
	if a.from.Number > 0 {
		from = fmt.Sprintf(" from alternative %d", a.from.Number)
	}
	for _, m := range d.remount {
		verb := map[registry.MountKind]string{registry.Staging: "stage", registry.Target: "publish"}[m.Kind]
		a.steps = append(a.steps, fmt.Sprintf("detach %s (%s), %s it again%s, and probe it", m.Path, m.Reason, verb, from))
	}
	for _, bind := range d.rebind {
		where := "kubelet's subPath bind " + bind.Path
		if bind.Container.ID != "" {
			where = fmt.Sprintf("%s in the container of process %d (pod %s)", bind.Path, bind.Container.PIDs[0], bind.Pod)
		}
		a.steps = append(a.steps, "replace "+where)
	}
}
