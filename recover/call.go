package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// judgeCall goes by what is at the path. A mount whose answer is late counts if
// it works. One that the driver has disowned may be half made, and is detached.
func (a *attempt) judgeCall(ctx context.Context, m registry.Mount, failure error) error {
	if failure == nil {
		return a.verify(ctx, m)
	}
	a.journal.addDoubt(doubt{site: siteOf(m), At: time.Now(), Server: a.from.server, TimedOut: timedOut(failure)})
	if !timedOut(failure) {
		_, err := a.uncover(m)
		return errors.Join(failure, err)
	}
	if a.verify(ctx, m) != nil {
		return failure
	}
	return nil
}

// call gives the Mounter its deadline, and does not wait for one that ignores it.
func (a *attempt) call(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, a.healer.opts.CallTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err := <-done:
		if err == nil || (ctx.Err() == nil && time.Now().Before(deadline)) {
			return err
		}
		<-ctx.Done() // the driver's timer for the same deadline may fire before ours
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the driver did not answer within %v: %w", a.healer.opts.CallTimeout, ctx.Err())
	}
	return errors.Join(context.Cause(ctx), ctx.Err())
}

// timedOut reports whether the driver may still be at work on the call that gave err.
func timedOut(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Aborted || code == codes.Unavailable
}

// verify believes no OK. It detaches a new mount that does not work.
func (a *attempt) verify(ctx context.Context, m registry.Mount) error {
	point, err := mount.Stat(m.Path)
	if err != nil {
		return err
	}
	if !point.Mounted {
		return errFalseOK
	}
	if point.Device == a.answered && point.Device != 0 && !(mount.Entry{Type: m.Type}).IsNFS() {
		return nil // a bind of the filesystem that has just answered
	}
	// Kubelet may wait for this answer: a mount that is there is not thrown away for its sake.
	result := a.lease.Probe(context.WithoutCancel(ctx), watcher.Target{Path: m.Path, Device: point.Device})
	if result.Err == nil || result.Reason == event.AccessDenied || result.Reason == "" {
		if result.Err == nil {
			a.answered = point.Device
		}
		if point.Device != m.Device { // the number has been free, so nothing holds its old filesystem
			a.journal.Superseded = slices.DeleteFunc(slices.Clone(a.journal.Superseded), func(d uint64) bool { return d == point.Device })
		}
		return nil // the check that follows judges one that says nothing
	}
	a.held.hung = a.held.hung || result.Reason == event.Unresponsive
	if _, err := a.uncover(m); err != nil {
		return err
	}
	if point.Device == m.Device && result.Reason == event.Disconnected {
		return errFalseOK // it bound the dead filesystem again
	}
	return fmt.Errorf("the new mount is %s: %w", result.Reason, result.Err)
}
