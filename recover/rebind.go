package recover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/mount"
	"github.com/csi-medic/csi-medic/internal/proc"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

type bindKey struct{ container, path string }

func keyOf(b registry.Bind) bindKey { return bindKey{b.Container.ID, b.Path} }

// errBindGone says that there is nothing left to replace: the container has
// exited, or the mount at the path is no longer the one that was found stale.
var errBindGone = errors.New("the bind is gone")

// rebind replaces binds with copies of their target paths, along with those that
// a crash left half replaced. A pod that cannot be mended is reported, and is no error.
func (a *attempt) rebind(ctx context.Context, binds []registry.Bind, tried map[bindKey]bool) error {
	owed := a.journal.Swaps
	isOwed := func(b registry.Bind) bool {
		return slices.ContainsFunc(owed, func(o registry.Bind) bool { return keyOf(o) == keyOf(b) })
	}
	binds = slices.Concat(owed, slices.DeleteFunc(slices.Clone(binds), isOwed))
	var later []registry.Bind
	binds = slices.DeleteFunc(binds, func(b registry.Bind) bool {
		target, found := a.volume.MountAt(b.Target)
		if found && !a.works(b.Target) && isOwed(b) {
			later = append(later, b)
		}
		return !found || !a.works(b.Target) || !a.lease.Wanted(target)
	})
	if a.journal.Swaps = slices.Concat(binds, later); len(binds) > 0 {
		if err := a.saveJournal(); err != nil {
			a.journal.Swaps = owed
			return err
		}
	}

	var failure error
	var replaced []replacement
	for _, bind := range binds {
		tried[keyOf(bind)] = true
		var old *os.File
		err := a.reachable(ctx, bind)
		if err == nil {
			done := make(chan *os.File, 1)
			err = a.call(ctx, func(ctx context.Context) error {
				old, err := a.replace(ctx, bind, isOwed(bind))
				done <- old
				return err
			})
			if err == nil {
				old = <-done
			}
		}
		if errors.Is(err, errHalfSwapped) {
			later = append(later, bind)
		}
		if refusal, refused := errors.AsType[*Skip](err); refused {
			a.refused(a.volume, bind.Pod, refusal)
		} else if err == nil {
			a.rebound, replaced = append(a.rebound, keyOf(bind)), append(replaced, replacement{bind, old})
		} else if !errors.Is(err, errBindGone) && failure == nil {
			failure = fmt.Errorf("replacing %s in pod %s: %w", bind.Path, bind.Pod, err)
		}
	}
	if len(replaced) > 0 {
		a.changed = true
		a.lease.Record(leftBehind(replaced))
	}
	a.journal.Swaps = later
	return errors.Join(failure, a.saveJournal())
}

// reachable lets the probe go first through another volume, where a lookup may hang.
func (a *attempt) reachable(ctx context.Context, bind registry.Bind) error {
	if !bind.Enclosed || len(bind.Container.PIDs) == 0 {
		return nil
	}
	result := a.lease.Probe(ctx, watcher.Target{PID: bind.Container.PIDs[0], Path: filepath.Dir(bind.Path)})
	if result.Reason == "" || result.Reason == event.AccessDenied {
		return nil
	}
	return fmt.Errorf("the volume above it is %s", result.Reason)
}

// replace swaps one bind. With resumed, it may be half swapped already.
func (a *attempt) replace(ctx context.Context, bind registry.Bind, resumed bool) (old *os.File, err error) {
	site, err := enter(bind)
	if err != nil {
		return nil, err
	}
	defer site.close()
	s, err := a.assemble(ctx, bind)
	if err != nil {
		return nil, err
	}
	defer s.close()
	extra := 0
	if resumed {
		extra = site.layers(bind.Path) - bind.Layers
	}

	err = site.within(func(ns mount.Namespace) (err error) {
		if s.parent, err = mount.OpenBeneath(site.root, filepath.Dir(bind.Path)); err != nil {
			return err
		}
		defer s.parent.Close()
		if err := ctx.Err(); err != nil { // a lookup above outlasted the attempt
			return err
		}
		if !resumed {
			point, err := mount.Stat(ns.PathOf(s.parent) + "/" + s.name)
			if err != nil || !point.Mounted || (point.Device != bind.Device && point.Device != 0) {
				return errors.Join(errBindGone, err)
			}
		}
		if extra > 0 { // the crash came with the new mount beneath the old
			top, _ := mount.OpenBeneath(s.parent, s.name)
			if s.held.keep(top); s.detach(ns) != nil {
				return errBindGone
			}
		}
		old, err = s.do(ns)
		return err
	})
	if errors.Is(err, unix.ENOENT) && !site.alive() {
		return nil, errBindGone
	}
	return old, err
}

// replacement is a bind that was swapped, with the mount that it held.
type replacement struct {
	bind registry.Bind
	old  *os.File
}

// leftBehind counts what no swap can move. It runs after all of them, so that it delays none.
func leftBehind(replaced []replacement) registry.Outcome {
	oldMounts, pids := map[string][]int{}, map[string][]int{}
	for _, r := range replaced {
		if c := r.bind.Container; c.ID != "" && r.old != nil {
			if id, err := mount.ID(r.old); err == nil {
				oldMounts[c.ID], pids[c.ID] = append(oldMounts[c.ID], id), c.PIDs
			}
		}
	}
	outcome := registry.Outcome{Action: event.ActionContainers}
	for container, ids := range oldMounts {
		files, dirs := proc.CountUsers(pids[container], ids)
		outcome.OpenFiles += files
		outcome.WorkingDirs += dirs
	}
	return outcome
}
