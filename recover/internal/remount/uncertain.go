package remount

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/deadline"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
)

const (
	// uncertainCalls is how many call timeouts the driver is given to finish a call that was given up.
	uncertainCalls = 4
	// watchFor is how long a mount is looked for after its call. It outlasts mount.nfs's own retries.
	watchFor      = 10 * time.Minute
	searchTimeout = 5 * time.Second
)

// PendingError says that a process which a call to the driver has started may yet mount.
type PendingError struct{ Path, Process string }

func (e PendingError) Error() string {
	return fmt.Sprintf("the driver has started %s, which has not mounted %s yet; end that process if it never will", e.Process, e.Path)
}

// MayMount says why no call may mount now.
func MayMount(j *journal.Journal, callTimeout time.Duration) error {
	if anyUnderWay(j.Unmounting, callTimeout) {
		return errors.New("an unpublish or unstage that timed out may still take effect, and could delete the files of a new mount")
	}
	return anyPending(j.Mounting)
}

func anyUnderWay(ops []journal.Uncertain, callTimeout time.Duration) bool {
	return slices.ContainsFunc(ops, func(op journal.Uncertain) bool { return op.TimedOut && time.Since(op.At) < uncertainCalls*callTimeout })
}

func anyPending(ops []journal.Uncertain) error {
	return anyAtWork(ops, func(op journal.Uncertain) bool { return op.Pending })
}

// anyAtWork looks for a live process that one of the chosen operations has started.
func anyAtWork(ops []journal.Uncertain, which func(journal.Uncertain) bool) error {
	for _, op := range ops {
		if !which(op) || op.Began.IsZero() {
			continue
		}
		if process := startedFor(op.Path, op.Began); process != "" {
			return PendingError{op.Path, process}
		}
	}
	return nil
}

// startedFor names a process that may yet mount the path, or returns "". Reading a process's arguments waits while it is stuck.
func startedFor(path string, since time.Time) string {
	found := make(chan int, 1)
	if deadline.Call(context.Background(), searchTimeout, "", func(context.Context) error {
		found <- proc.FindStartedFor(path, since)
		return nil
	}) != nil {
		return "a process that is too stuck to be examined"
	}
	if pid := <-found; pid != 0 {
		return proc.Describe(pid)
	}
	return ""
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
