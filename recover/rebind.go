package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// errBindGone says that there is nothing left to replace: the container has
// exited, or the mount at the path is no longer the one that was found stale.
var errBindGone = errors.New("the bind is gone")

// rebinding is an attempt's work on binds.
type rebinding struct {
	// pending holds those still to be replaced, and owed those that an earlier attempt left half replaced.
	pending, owed []registry.Bind
	tried         []registry.Bind
	replaced      []replacement
	recorded      int   // how many of replaced the registry has been told of
	bindErr       error // the first failure
}

func among(binds []registry.Bind, b registry.Bind) bool {
	return slices.ContainsFunc(binds, b.Same)
}

// expect takes on a decision's binds.
func (a *attempt) expect(d decision) {
	a.held.hung = a.held.hung || len(d.living()) > 0
	for _, bind := range d.rebind {
		if !among(a.pending, bind) {
			a.pending = append(a.pending, bind)
		}
	}
}

// rebind replaces some of the pending binds with copies of their target paths,
// if those work. A pod that cannot be mended is reported, and is no failure.
// It takes so little time that it goes on even for a kubelet that waits.
func (a *attempt) rebind(ctx context.Context, which func(registry.Bind) bool) {
	var due []registry.Bind
	a.pending = slices.DeleteFunc(a.pending, func(b registry.Bind) bool {
		target, found := a.volume.MountAt(b.Target)
		if !which(b) || (found && !a.works(b.Target)) {
			return false
		}
		if found && a.lease.Wanted(target) {
			due = append(due, b)
		}
		return true
	})
	before := a.journal.Swaps
	unfinished := slices.DeleteFunc(slices.Clone(before), func(b registry.Bind) bool { return !among(a.pending, b) && !among(a.tried, b) })
	if a.journal.Swaps = slices.Concat(due, unfinished); len(due) == 0 {
		return
	}
	if err := a.saveJournal(); err != nil {
		a.journal.Swaps, a.bindErr = before, cmp.Or(a.bindErr, err)
		return
	}
	for _, bind := range due {
		a.tried = append(a.tried, bind)
		err := a.rebindOne(context.WithoutCancel(ctx), bind)
		if errors.Is(err, errHalfSwapped) {
			unfinished = append(unfinished, bind)
		}
		if refusal, refused := errors.AsType[*Skip](err); refused {
			a.refused(a.volume, bind.Pod, refusal)
		} else if err != nil && !errors.Is(err, errBindGone) {
			a.bindErr = cmp.Or(a.bindErr, fmt.Errorf("replacing %s in pod %s: %w", bind.Path, bind.Pod, err))
		}
	}
	a.journal.Swaps = unfinished
	a.bindErr = cmp.Or(a.bindErr, a.saveJournal())
}

func (a *attempt) rebindOne(ctx context.Context, bind registry.Bind) error {
	if err := a.reachable(ctx, bind); err != nil {
		return err
	}
	resumed, done := among(a.owed, bind), make(chan *os.File, 1)
	err := a.call(ctx, func(ctx context.Context) error {
		old, err := a.replace(ctx, bind, resumed)
		done <- old
		return err
	})
	if err == nil {
		a.replaced, a.changed = append(a.replaced, replacement{bind, <-done}), true
	}
	return err
}

func (a *attempt) hasReplaced(bind registry.Bind) bool {
	return slices.ContainsFunc(a.replaced, func(r replacement) bool { return r.bind.Same(bind) })
}

func (a *attempt) recordReplaced() {
	if fresh := a.replaced[a.recorded:]; len(fresh) > 0 {
		a.lease.Record(leftBehind(fresh))
		a.recorded = len(a.replaced)
	}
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
