package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
)

// landingCalls is how many call timeouts a mount is given to land after its call was given up.
const landingCalls = 4

// longWay makes a driver forget the mounts that it claims to have: detach all,
// unpublish all, unstage, stage, publish. It never takes a mount that works.
func (a *attempt) longWay(ctx context.Context, broken []registry.Mount, falseOK error) error {
	scope := slices.DeleteFunc(slices.Clone(broken), func(m registry.Mount) bool { return slices.Contains(a.remounted, m.Path) })
	if err := a.mayTakeDown(scope); err != nil {
		return fmt.Errorf("%w, and unpublishing is not safe: %w", falseOK, err)
	}

	// With placeholders at every path, no call can reach the volume's files.
	for _, m := range slices.Backward(scope) {
		if err := a.blank(m); err != nil {
			return err
		}
	}
	for _, m := range slices.Backward(scope) {
		if err := a.unmountOne(ctx, m); err != nil {
			return fmt.Errorf("%w, and unmounting %s failed: %w", falseOK, m.Path, err)
		}
	}
	return a.mountAll(ctx, scope)
}

// mayTakeDown says why the long way may not be taken with these mounts.
func (a *attempt) mayTakeDown(scope []registry.Mount) error {
	for _, m := range scope {
		if !a.lease.Wanted(m) {
			return errors.New("a pod of the volume is going away")
		}
		if err := a.mayUnmount(m); err != nil {
			return err
		}
	}
	if scope[0].Kind != registry.Staging {
		return nil
	}
	// The inventory may lag behind the table, so the kernel is asked who else depends on the staging path.
	mounted, err := a.lease.Mounted()
	for _, path := range mounted {
		if !slices.ContainsFunc(scope, func(m registry.Mount) bool { return m.Path == path }) {
			return fmt.Errorf("%s works, is new or is going away, and unstaging would cut it off", path)
		}
	}
	return err
}

// mayUnmount says why the driver may not be asked to unpublish or unstage.
// Some drivers delete whatever they find at the path.
func (a *attempt) mayUnmount(m registry.Mount) error {
	switch {
	case m.Ephemeral || a.mounter.Unmount == nil:
		return errors.New("the volume is inline, or may be deleted by it")
	case a.mounter.Knows != nil && !a.mounter.Knows(m):
		return fmt.Errorf("the request that mounted %s is not known", m.Path)
	case a.mayLand(a.journal.Doubts):
		return errors.New("a call that timed out may still mount the volume")
	}
	if files, err := mount.CountHidden(m.Path); err != nil {
		return err
	} else if files > 0 {
		return fmt.Errorf("the bare directory %s holds files; move them away", m.Path)
	}
	return nil
}

func (a *attempt) mayLand(calls []doubt) bool {
	return slices.ContainsFunc(calls, func(d doubt) bool {
		return d.TimedOut && time.Since(d.At) < landingCalls*a.healer.opts.CallTimeout
	})
}

// unmount notes the call first. Until the driver answers it, nothing may be mounted where it could land.
func (a *attempt) unmount(ctx context.Context, m registry.Mount) error {
	a.journal.Unmounting = []doubt{{site: siteOf(m), At: time.Now(), TimedOut: true}}
	err := a.saveJournal()
	if err == nil {
		err = a.call(ctx, func(ctx context.Context) error { return a.mounter.Unmount(ctx, m) })
	}
	if timedOut(err) {
		a.journal.Unmounting = []doubt{{site: siteOf(m), At: time.Now(), TimedOut: true}}
	} else {
		a.journal.Unmounting = nil
	}
	return errors.Join(err, a.saveJournal())
}

func (a *attempt) unmountOne(ctx context.Context, m registry.Mount) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	_, err := a.uncover(m)
	if err == nil {
		err = a.mayUnmount(m) // once more, now that nothing hides the directory
	}
	if err == nil {
		err = a.unmount(ctx, m)
	}
	if a.lease.GivenUp(m) {
		removeAbandoned(m)
		return err
	}
	return errors.Join(err, cover(m, nil))
}
