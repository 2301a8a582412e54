package remount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// fullCycle makes a driver forget the mounts that it claims to have: detach all,
// unpublish all, unstage, stage, publish. It never takes a mount that works.
func (r *Remount) fullCycle(ctx context.Context, broken []volume.Mount, noNewMount error) error {
	scope := slices.DeleteFunc(slices.Clone(broken), func(m volume.Mount) bool { return slices.Contains(r.done, m.Path) })
	if err := r.mayTakeDown(ctx, scope); err != nil {
		return fmt.Errorf("%w, and unpublishing is not safe: %w", noNewMount, err)
	}

	// With placeholders at every path, no call can reach the volume's files.
	for _, m := range slices.Backward(scope) {
		if err := r.replaceWithPlaceholder(m); err != nil {
			return err
		}
	}
	for _, m := range slices.Backward(scope) {
		if err := r.unmountOne(ctx, m); err != nil {
			return fmt.Errorf("%w, and unmounting %s failed: %w", noNewMount, m.Path, err)
		}
	}
	return r.mountAll(ctx, scope)
}

// mayTakeDown says why the full cycle may not be made with these mounts.
func (r *Remount) mayTakeDown(ctx context.Context, scope []volume.Mount) error {
	for _, m := range scope {
		if !r.Lease.Wanted(m) {
			return errors.New("a pod of the volume is going away")
		}
		if err := r.mayUnmount(m); err != nil {
			return err
		}
	}
	if scope[0].Kind != volume.Staging {
		return nil
	}
	if r.Lease.Shared() {
		return errors.New("kubelet has a call under way for the volume, and unstaging would cut it off")
	}
	now, err := r.Refresh(ctx)
	for _, m := range now.Mounts {
		if m.Layers > 0 && !slices.Contains(journal.SitesOf(scope), journal.SiteOf(m)) {
			return fmt.Errorf("%s works, is new or is going away, and unstaging would cut it off", m.Path)
		}
	}
	if len(now.Unidentified) > 0 {
		return fmt.Errorf("the mount at %s has no usable vol_data.json, and could be this volume's", now.Unidentified[0])
	}
	return err
}

// mayUnmount says why the driver may not be asked to unpublish or unstage.
// Some drivers delete whatever they find at the path.
func (r *Remount) mayUnmount(m volume.Mount) error {
	if err := r.Driver.MayUnmount(m); err != nil {
		return err
	}
	ops := r.Journal.Concerning(m.Path, r.Journal.Mounting)
	if err := anyAtWork(ops, func(op journal.Uncertain) bool { return op.Pending || (op.TimedOut && op.Path == m.Path) }); err != nil {
		return err
	}
	if op, found := lastUnderWay(ops, r.Driver.CallTimeout); found {
		return fmt.Errorf("%s, and may still mount the volume; nothing is unpublished for %v after that", describe(op, "stage", "publish"), uncertainCalls*r.Driver.CallTimeout)
	}
	if files, err := mount.CountHidden(m.Path); err != nil {
		return err
	} else if files > 0 {
		return fmt.Errorf("the directory under the mount at %s holds files; move them away", m.Path)
	}
	return nil
}

func (r *Remount) unmountOne(ctx context.Context, m volume.Mount) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	_, err := r.detach(m)
	if err == nil {
		err = r.mayUnmount(m) // once more, now that nothing hides the directory
	}
	if err == nil {
		err = r.unmount(ctx, m)
	}
	if r.Lease.GivenUp(m) {
		removeAbandoned(m)
		return err
	}
	return errors.Join(err, keepMounted(m, nil))
}

// unmount notes the call first. Until the driver answers it, nothing may be mounted where it could take effect.
func (r *Remount) unmount(ctx context.Context, m volume.Mount) error {
	others := slices.DeleteFunc(slices.Clone(r.Journal.Unmounting), func(op journal.Uncertain) bool {
		return op.Path == m.Path || !underWay(op, r.Driver.CallTimeout)
	})
	note := func(outcome string) {
		r.Journal.Unmounting = append(slices.Clip(others), journal.Uncertain{Site: journal.SiteOf(m), At: time.Now(), TimedOut: true, Outcome: outcome})
	}
	note("")
	err := r.Journal.Save()
	if err == nil {
		err = r.Driver.call(ctx, r.Driver.Unmount, m)
	}
	if r.Journal.Unmounting = others; timedOut(err) {
		note(outcomeOf(err))
	}
	return errors.Join(err, r.Journal.Save())
}
