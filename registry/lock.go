package registry

import (
	"context"
	"slices"
	"time"
)

// callGrace is how long a repair waits for a call of kubelet's, before it goes on with the other paths.
const callGrace = 2 * time.Second

// access says who may change each of a volume's paths: kubelet, with any number of
// calls as it would without us, or else one repair.
type access struct {
	// running holds the calls that have been let through to the driver.
	running []*runningCall
	lease   *Lease
	// freed is closed and dropped whenever a call, a lease or a touch ends.
	freed chan struct{}
}

type runningCall struct {
	Call
	record *record
	began  time.Time
}

func (c *runningCall) overdueAt() time.Time { return c.began.Add(callGrace) }

// busy reports whether kubelet has a call at the driver for the path.
func (a *access) busy(r *record) bool {
	return slices.ContainsFunc(a.running, func(c *runningCall) bool { return c.record == r })
}

func (a *access) free() {
	if a.freed != nil {
		close(a.freed)
		a.freed = nil
	}
}

// await returns once ready is true. It is called with mu held, and lets go of it while waiting.
func (inv *inventory) await(ctx context.Context, vol *tracked, ready func() bool) error {
	for !ready() {
		if vol.freed == nil {
			vol.freed = make(chan struct{})
		}
		freed := vol.freed
		inv.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-freed:
		}
		inv.mu.Lock()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// awaitYoungCalls returns once each call that is running now has ended or is overdue. It is called like await.
func (inv *inventory) awaitYoungCalls(ctx context.Context, vol *tracked) error {
	for _, call := range slices.Clone(vol.running) {
		limited, cancel := context.WithDeadline(ctx, call.overdueAt())
		_ = inv.await(limited, vol, func() bool { return !slices.Contains(vol.running, call) })
		cancel()
	}
	return context.Cause(ctx)
}

// touch takes the right to look at the path's mount for a moment. It fails while kubelet has a
// call for the path, which a look could make fail. A call that merely waits for a lease does not count.
func (inv *inventory) touch(r *record) (done func(), ok bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if r.tracked.busy(r) {
		return nil, false
	}
	r.touches++
	return func() {
		inv.mu.Lock()
		defer inv.mu.Unlock()
		r.touches--
		r.tracked.free()
	}, true
}
