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
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/deadline"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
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

// MayMount says why no call may mount the path now.
func MayMount(j *journal.Journal, path string, callTimeout time.Duration) error {
	if op, found := lastUnderWay(j.Concerning(path, j.Unmounting), callTimeout); found {
		return fmt.Errorf("%s, and may still take effect, which could delete the files of a new mount; nothing is mounted for %v after that",
			describe(op, "unstage", "unpublish"), uncertainCalls*callTimeout)
	}
	return anyPending(j.Concerning(path, j.Mounting))
}

func underWay(op journal.Uncertain, callTimeout time.Duration) bool {
	return op.TimedOut && time.Since(op.At) < uncertainCalls*callTimeout
}

// lastUnderWay returns the latest call on which the driver may still be at work.
func lastUnderWay(ops []journal.Uncertain, callTimeout time.Duration) (journal.Uncertain, bool) {
	for _, op := range slices.Backward(ops) {
		if underWay(op, callTimeout) {
			return op, true
		}
	}
	return journal.Uncertain{}, false
}

// outcomeOf says how a call ended that gave an error.
func outcomeOf(err error) string {
	switch code := status.Code(err); {
	case errors.Is(err, context.DeadlineExceeded), code == codes.DeadlineExceeded:
		return "timed out"
	case errors.Is(err, context.Canceled):
		return "was cut off by a teardown, or because the monitor was stopping"
	default:
		return "ended with the status " + code.String()
	}
}

// describe says what happened to a call. The verbs name it for a staging and for a target path.
func describe(op journal.Uncertain, staging, target string) string {
	verb := map[volume.MountKind]string{volume.Staging: staging, volume.Target: target}[op.Kind]
	return fmt.Sprintf("a call to %s %s %s at %s", verb, op.Path,
		cmp.Or(op.Outcome, "was left unfinished by an earlier run of the monitor"), op.At.UTC().Format(time.RFC3339))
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
