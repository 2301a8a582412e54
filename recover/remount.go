package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// errFalseOK is a driver's OK from memory.
var errFalseOK = errors.New("the driver answered OK and made no new mount")

// remount makes the decision's mounts again on the host. Whatever happens, it leaves no path bare.
func (a *attempt) remount(ctx context.Context, d decision) error {
	if len(d.remount) == 0 {
		return nil
	}
	if a.mayLand(a.journal.Unmounting) {
		return errors.New("an unpublish or unstage that timed out may still land, and could delete the files of a new mount")
	}
	if a.journal.InUse == (server{}) && a.journal.Original == "" {
		a.journal.Original = d.remount[0].Server
	}
	// The long way can touch any path, and a successor must know what was replaced.
	a.journal.Open, a.journal.Trying = sitesOf(a.volume.Mounts), a.from.server
	superseded := a.journal.Superseded
	a.journal.Superseded = slices.Concat(superseded, d.living())
	if err := a.saveJournal(); err != nil {
		a.journal.Open, a.journal.Superseded = nil, superseded
		return err
	}

	err := a.unbindBare(d.remount)
	if err == nil {
		err = a.mountAll(ctx, d.remount)
	}
	if errors.Is(err, errFalseOK) {
		err = a.longWay(ctx, d.remount, err)
	}
	if len(a.remounted) == 0 && err != nil && ctx.Err() == nil {
		a.journal.Failed = new(a.from.server)
		err = a.fallBack(ctx, d.remount, err)
	}
	if len(a.remounted) == 0 {
		a.journal.Superseded = superseded
	} else {
		a.lease.Supersede(a.journal.Superseded)
		a.adopt(a.from.server)
	}
	a.journal.Open, a.journal.Trying = nil, server{}
	return errors.Join(err, a.saveJournal())
}

// unbindBare covers each target path that may be a bind of the bare staging
// directory. The new staging mount would propagate onto it, and detaching it
// there would take the staging mount along.
func (a *attempt) unbindBare(mounts []registry.Mount) error {
	for _, m := range mounts {
		if mounts[0].Kind == registry.Staging && m.Kind == registry.Target && m.Reason == event.NotMounted && m.Layers > 0 {
			if err := a.blank(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// fallBack publishes from the server in use again, where the old mount could not be put back.
func (a *attempt) fallBack(ctx context.Context, mounts []registry.Mount, failure error) error {
	if !slices.ContainsFunc(mounts, detachIsFinal) || a.from.Fingerprint == a.journal.InUse.Fingerprint {
		return failure
	}
	ring := a.rule.inTurn(a.journal.InUse)
	a.from = ring[len(ring)-1]
	a.journal.Trying = a.from.server
	if err := errors.Join(a.saveJournal(), a.mountAll(ctx, mounts)); err != nil {
		a.journal.Failed = new(a.from.server)
		return fmt.Errorf("%w; and from the original again: %w", failure, err)
	}
	return failure
}

// mountAll stops at a staging path that fails. One pod's failure does not stop the next pod's.
func (a *attempt) mountAll(ctx context.Context, mounts []registry.Mount) error {
	var errs []error
	for _, m := range mounts {
		if slices.Contains(a.remounted, m.Path) {
			continue
		}
		err := a.mountOne(ctx, m)
		if err == nil { // a pod's containers do not wait for the next pod's call
			a.rebind(ctx, func(b registry.Bind) bool { return b.Target == m.Path })
			continue
		}
		// After a timeout the others would each take as long.
		if errs = append(errs, err); m.Kind == registry.Staging || ctx.Err() != nil || timedOut(err) {
			break
		}
	}
	if len(errs) > 1 { // the first stands for them all
		return fmt.Errorf("%w (and %d more)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
}

// mountOne leaves the path bare for the length of the driver's call, and no longer.
func (a *attempt) mountOne(ctx context.Context, m registry.Mount) error {
	if err := context.Cause(ctx); err != nil || !a.lease.Wanted(m) {
		return err
	}
	old, err := a.uncover(m)
	if err == nil {
		err = a.call(ctx, func(ctx context.Context) error { return a.mounter.Mount(ctx, m, a.from.alternative) })
		err = a.judgeCall(ctx, m, err)
	}
	if a.lease.GivenUp(m) {
		return a.undo(ctx, m)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("mounting %s: %w", m.Path, err), cover(m, old))
	}
	a.remounted = append(a.remounted, m.Path)
	return nil
}
