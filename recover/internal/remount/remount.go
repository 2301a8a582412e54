package remount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/deadline"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Driver makes a volume's mounts from one server.
type Driver struct {
	Mount func(context.Context, volume.Mount) error
	// Unmount unpublishes or unstages. MayUnmount says why it must not be called.
	Unmount    func(context.Context, volume.Mount) error
	MayUnmount func(volume.Mount) error
	Server     journal.Server
	// Refuses reports whether an error of Mount is a refusal of its credentials.
	Refuses func(error) bool
	// CallTimeout bounds each call, and MountWait the wait for a mount after an OK without one.
	CallTimeout, MountWait time.Duration
}

func (d Driver) call(ctx context.Context, do func(context.Context, volume.Mount) error, m volume.Mount) error {
	return deadline.Call(ctx, d.CallTimeout, "the driver", func(ctx context.Context) error { return do(ctx, m) })
}

// Remount is one try at some of a volume's paths. The journal must name them as Open.
type Remount struct {
	Host
	Driver Driver
	// Refresh returns the volume as it is now.
	Refresh func(context.Context) (volume.Volume, error)
	// Mounted is called for each path as soon as it works.
	Mounted func(volume.Mount)
	// Placed is called before that, and also for a new mount that is kept although it has yet to answer.
	Placed func(volume.Mount)
	// RestageFrom, if set, is a target path whose mount is bound at the staging path. The driver is then not asked to stage.
	RestageFrom string
	// Stopping is closed when the monitor must stop. Unlike the context of Run, it does not yield to kubelet.
	Stopping <-chan struct{}

	done []string
	// answered is the FUSE filesystem that has been staged and has answered a probe, or else 0.
	answered uint64
}

// ErrNewMountHangs says that a new mount is in place, and has yet to answer. The volume is then on the driver's server.
var ErrNewMountHangs = errors.New("it is kept, since a pod may have bound it, and a second would split the volume")

// Run mounts the paths again, the staging path first. Whatever happens, it leaves none of them unmounted.
func (r *Remount) Run(ctx context.Context, mounts []volume.Mount) error {
	// A target path may be a bind of the unmounted staging directory. The new staging mount
	// would propagate onto it, and detaching it there would take the staging mount along.
	for _, m := range mounts {
		if mounts[0].Kind == volume.Staging && m.Kind == volume.Target && m.Reason == event.NotMounted && m.Layers > 0 && r.Lease.Take(m) {
			if err := r.replaceWithPlaceholder(m); err != nil {
				return err
			}
		}
	}
	err := r.mountAll(ctx, mounts)
	if errors.Is(err, errNoNewMount) && ctx.Err() == nil {
		err = r.fullCycle(ctx, mounts, err)
	}
	return err
}

// mountAll stops at a staging path that fails. One pod's failure does not stop the next pod's, unless
// that would take as long, or repeat a wrong password. The next attempt then begins with another pod.
func (r *Remount) mountAll(ctx context.Context, mounts []volume.Mount) error {
	var errs []error
	for _, m := range r.inTurn(mounts) {
		if slices.Contains(r.done, m.Path) {
			continue
		}
		err := r.mountOne(ctx, m)
		if err == nil {
			continue
		}
		_, pending := errors.AsType[PendingError](err)
		if pending || errors.Is(err, ErrNewMountHangs) {
			return err // what the others met no longer counts, and they would each take as long
		}
		if r.Driver.Refuses(err) {
			return err
		}
		if errs = append(errs, err); m.Kind == volume.Staging || ctx.Err() != nil || timedOut(err) {
			break
		}
	}
	if len(errs) > 1 { // the first stands for them all
		return fmt.Errorf("%w (and %d more)", errs[0], len(errs)-1)
	}
	return errors.Join(errs...)
}

// inTurn puts the target paths whose calls have failed behind the others, the last to fail last.
func (r *Remount) inTurn(mounts []volume.Mount) []volume.Mount {
	if len(r.Journal.Mounting) == 0 {
		return mounts
	}
	rank := map[string]int{}
	for i, op := range r.Journal.Mounting {
		if op.Kind == volume.Target {
			rank[op.Path] = i + 1
		}
	}
	return slices.SortedStableFunc(slices.Values(mounts), func(a, b volume.Mount) int { return rank[a.Path] - rank[b.Path] })
}

// mountOne leaves the path unmounted for as long as the driver works on it, and no longer.
func (r *Remount) mountOne(ctx context.Context, m volume.Mount) error {
	if err := context.Cause(ctx); err != nil || !r.Lease.Wanted(m) {
		return err
	}
	old, err := r.detach(m)
	if err == nil && m.Kind == volume.Staging && r.RestageFrom != "" {
		err = r.restage(ctx, m)
	} else if err == nil {
		began, done := time.Now(), r.Lease.Confine(m)
		err = r.verifyCall(ctx, m, began, r.Driver.call(ctx, r.Driver.Mount, m))
		done()
	}
	if r.Lease.GivenUp(m) {
		return r.undo(ctx, m)
	}
	if err == nil || errors.Is(err, ErrNewMountHangs) {
		r.Placed(m)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("mounting %s: %w", m.Path, err), keepMounted(m, old))
	}
	r.done = append(r.done, m.Path)
	r.Mounted(m)
	return nil
}

func (r *Remount) restage(ctx context.Context, staging volume.Mount) error {
	if point, err := mount.Stat(r.RestageFrom); err != nil || !point.Mounted {
		return errors.Join(fmt.Errorf("nothing is mounted at %s", r.RestageFrom), err)
	}
	clone, err := mount.Clone(r.RestageFrom)
	if err != nil {
		return err
	}
	r.Held.Keep(clone)
	if err := keepMounted(staging, clone); err != nil {
		return err
	}
	return r.verify(ctx, staging)
}

// undo takes back a mount that lost the race with kubelet, which a DaemonSet cannot
// lock out. It would keep kubelet from removing the pod.
func (r *Remount) undo(ctx context.Context, m volume.Mount) error {
	if _, err := r.detach(m); err != nil {
		return err
	}
	if r.mayUnmount(m) == nil {
		// So that the driver forgets it too. Kubelet's own call follows if this one fails.
		_ = r.Driver.call(context.WithoutCancel(ctx), r.Driver.Unmount, m)
	}
	removeAbandoned(m)
	return nil
}
