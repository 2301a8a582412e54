package inflight

import (
	"context"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
)

// Group holds the calls under way. Its zero value is ready for use.
type Group[Key comparable, Result any] struct {
	mu    sync.Mutex
	calls map[Key]*Call[Result]
}

// Call is one call, under way or finished.
type Call[Result any] struct {
	clock         *awake.Stopwatch
	done, overdue chan struct{}
	result        Result
}

// Join returns the key's call. If none was under way it also returns finish:
// the caller must then do the work, and call finish once with its result.
// The call is overdue after timeout, which leaves out the pauses of this process.
func (g *Group[Key, Result]) Join(key Key, timeout time.Duration) (call *Call[Result], finish func(Result)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if call = g.calls[key]; call != nil {
		return call, nil
	}
	if g.calls == nil {
		g.calls = map[Key]*Call[Result]{}
	}
	call = &Call[Result]{done: make(chan struct{}), overdue: make(chan struct{})}
	call.clock = awake.AfterFunc(timeout, func() { close(call.overdue) })
	g.calls[key] = call
	return call, func(result Result) {
		call.clock.Stop()
		call.result = result
		g.mu.Lock()
		delete(g.calls, key)
		g.mu.Unlock()
		close(call.done)
	}
}

// Age returns when the call began and how long it has taken, both as if this process had never paused.
func (c *Call[Result]) Age() (began time.Time, took time.Duration) {
	return c.clock.Began(), c.clock.Elapsed()
}

// Wait waits until the call is finished or overdue, or ctx ends.
// A result that is there is returned however late it is fetched.
func (c *Call[Result]) Wait(ctx context.Context) (result Result, finished bool) {
	select {
	case <-c.done:
	case <-c.overdue:
	case <-ctx.Done():
	}
	select {
	case <-c.done:
		return c.result, true
	default:
		return result, false
	}
}
