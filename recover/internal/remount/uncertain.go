package remount

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
)

const (
	// uncertainCalls is how many call timeouts the driver is given to finish a call that was given up.
	uncertainCalls = 4
	// watchFor is how long a mount is looked for after its call. It outlasts mount.nfs's own retries.
	watchFor = 10 * time.Minute
)

// PendingError says that the driver has answered OK, and that a process which it started may yet mount.
type PendingError struct{ Path, Process string }

func (e PendingError) Error() string {
	return fmt.Sprintf("the driver answered OK, and %s has not mounted %s yet; end that process if it never will", e.Process, e.Path)
}

// MayMount says why no call may mount now.
func MayMount(j *journal.Journal, callTimeout time.Duration) error {
	if anyUnderWay(j.Unmounting, callTimeout) {
		return errors.New("an unpublish or unstage that timed out may still land, and could delete the files of a new mount")
	}
	return anyPending(j.Mounting)
}

func anyUnderWay(ops []journal.Uncertain, callTimeout time.Duration) bool {
	return slices.ContainsFunc(ops, func(op journal.Uncertain) bool { return op.TimedOut && time.Since(op.At) < uncertainCalls*callTimeout })
}

func anyPending(ops []journal.Uncertain) error {
	for _, op := range ops {
		if !op.Pending {
			continue
		}
		if pid := proc.FindStartedFor(op.Path, op.At); pid != 0 {
			return PendingError{op.Path, proc.Describe(pid)}
		}
	}
	return nil
}

func expired(op journal.Uncertain) bool {
	return time.Since(op.At) > watchFor && anyPending([]journal.Uncertain{op}) == nil
}

// orphaned reports whether the mount came after kubelet had finished with the path.
func orphaned(op journal.Uncertain) bool { return op.Mount().Abandoned() && Mounted(op.Site) }

// Mounted reports whether anything is mounted at a site.
func Mounted(s journal.Site) bool {
	point, _ := mount.Stat(s.Path)
	return point.Mounted
}
