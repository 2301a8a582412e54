package remount

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// errNoNewMount says that a driver answered OK, as for a mount that it remembers, and mounted nothing.
var errNoNewMount = errors.New("the driver answered OK and made no new mount")

// verifyCall goes by what is at the path. A mount whose answer is late counts if
// it works. One whose call failed may be half made, and is detached.
func (r *Remount) verifyCall(ctx context.Context, m volume.Mount, began time.Time, failure error) error {
	op := journal.Uncertain{Site: journal.SiteOf(m), At: time.Now(), Began: began, Server: r.Driver.Server}
	if failure == nil {
		err := r.awaitMount(m, began)
		if err == nil {
			return r.verify(ctx, m)
		}
		// The mount may still come after any wait, so it is looked for in any case.
		op.Pending = !errors.Is(err, errNoNewMount)
		op.TimedOut, op.Outcome = op.Pending, "was answered OK without a mount"
		if r.Journal.AddMounting(op); op.Pending {
			return err
		}
		return cmp.Or(context.Cause(ctx), err)
	}
	op.TimedOut, op.Outcome = timedOut(failure), outcomeOf(failure)
	if r.Journal.AddMounting(op); !op.TimedOut {
		return errors.Join(failure, r.giveUp(m))
	}
	if ctx.Err() != nil {
		r.awaitStarted(m, began)
	}
	if Mounted(journal.SiteOf(m)) {
		if err := r.verify(ctx, m); err == nil || errors.Is(err, ErrNewMountHangs) {
			return err
		}
	}
	return failure
}

// timedOut reports whether the driver may still be at work on the call that gave err.
func timedOut(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Aborted || code == codes.Unavailable
}

// How often a path, and the node's processes, are looked at while a mount is waited for.
const (
	pathEvery      = 5 * time.Millisecond
	processesEvery = 200 * time.Millisecond
)

// awaitMount is for a driver that answers before its daemon has mounted. The path stays unmounted meanwhile,
// since a daemon may refuse to mount on a placeholder. Kubelet waits too: its unpublish could meet the
// new mount, and some drivers then delete the files.
func (r *Remount) awaitMount(m volume.Mount, began time.Time) error {
	answered := time.Now()
	for nextSearch := answered.Add(r.Driver.MountWait); ; {
		starter, searched := "", time.Now().After(nextSearch)
		if searched { // before the path, so that a helper which mounts and ends in between is not missed
			starter, nextSearch = startedFor(m.Path, began), time.Now().Add(processesEvery)
		}
		switch point, err := mount.Stat(m.Path); {
		case err != nil || point.Mounted:
			return err
		case searched && starter == "":
			return errNoNewMount
		case searched && time.Since(answered) > r.Driver.CallTimeout:
			return PendingError{Path: m.Path, Process: starter}
		}
		select {
		case <-r.Stopping:
			return context.Canceled
		case <-time.After(pathEvery):
		}
	}
}

// awaitStarted is for a call that kubelet's unpublish has cut off. If the driver has started
// a daemon all the same, that unpublish must not meet its mount halfway.
func (r *Remount) awaitStarted(m volume.Mount, began time.Time) {
	for end := time.Now().Add(r.Driver.MountWait); time.Now().Before(end) && !Mounted(journal.SiteOf(m)) && startedFor(m.Path, began) != ""; {
		select {
		case <-r.Stopping:
			return
		case <-time.After(processesEvery):
		}
	}
}

// verify probes what has been mounted at the path. As in a check, one answer counts for every bind of a filesystem.
func (r *Remount) verify(ctx context.Context, m volume.Mount) error {
	if r.answered != 0 && fuseDevice(m) == r.answered {
		return nil
	}
	// Kubelet may wait for this answer: a mount that is there is not thrown away for its sake.
	result := r.Lease.Probe(context.WithoutCancel(ctx), watcher.Target{Path: m.Path})
	works := result.Reason == "" || result.Reason == event.AccessDenied // the check that follows classifies one that says nothing
	// A dead mount is nothing to go back to, and one that hangs is likely to answer when its backend does.
	keep := works || (result.Reason == event.Unresponsive && !MayHoldWrites(m))
	var top mount.Entry
	if !keep || len(r.Journal.Superseded) > 0 {
		top, _ = mount.TopAt(m.Path)
	}
	if keep && top.Device != m.Device { // the number has been free, so nothing holds its old filesystem
		r.Journal.Reinstate(top.Device)
	}
	switch {
	case works:
		if m.Kind == volume.Staging && result.Err == nil {
			r.answered = fuseDevice(m)
		}
		return nil
	case keep:
		return fmt.Errorf("the new mount is %s: %w", result.Reason, ErrNewMountHangs)
	case top.Device == m.Device && result.Reason == event.Disconnected: // it bound the dead filesystem again
		_, err := r.detach(m)
		return cmp.Or(err, errNoNewMount)
	}
	return errors.Join(fmt.Errorf("the new mount is %s: %w", result.Reason, result.Err), r.giveUp(m))
}

// fuseDevice returns the device at the path of a FUSE volume, or 0. FUSE gives it without asking the daemon, as not every filesystem does.
func fuseDevice(m volume.Mount) uint64 {
	if !(mount.Entry{Type: m.Type}).IsFUSE() {
		return 0
	}
	root, err := mount.Open(m.Path)
	if err != nil {
		return 0
	}
	defer root.Close()
	device, _ := mount.DeviceOf(root) // 0 on failure
	return device
}

// giveUp detaches whatever a call has mounted. Kubelet or a container may have bound
// it meanwhile, so it is remembered as replaced, unless it is a bind of the staging mount.
func (r *Remount) giveUp(m volume.Mount) error {
	if point, err := mount.Stat(m.Path); err != nil || !point.Mounted {
		return err
	}
	table, _ := mount.ReadTable(mount.OwnTable)
	if pile := table.Pile(mount.Resolve(m.Path)); len(pile) > 0 && pile[0].Device != m.Device && !r.inUseElsewhere(table, m, pile[0].Device) {
		r.Journal.Supersede(pile[0].Device)
	}
	_, err := r.detach(m)
	return err
}

// inUseElsewhere reports whether the filesystem is the one that the volume is staged on, or that a target path has had for longer.
func (h Host) inUseElsewhere(table mount.Table, m volume.Mount, device uint64) bool {
	return m.Kind == volume.Target && slices.ContainsFunc(h.Journal.Sites, func(s journal.Site) bool {
		if s.Path == m.Path {
			return false
		}
		pile := table.Pile(mount.Resolve(s.Path))
		return len(pile) > 0 && pile[0].Device == device
	})
}

// MayHoldWrites reports whether the mount is alive enough to have data that has not reached its server.
func MayHoldWrites(m volume.Mount) bool {
	if m.Type == "lustre" && m.Reason == event.Disconnected { // its client may connect again by itself
		return true
	}
	return slices.Contains([]event.Reason{event.Unresponsive, event.Unreachable, event.IOError, event.StaleBind}, m.Reason)
}
