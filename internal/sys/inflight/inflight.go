package inflight

import (
	"context"
	"sync"
	"time"
)

// Group holds the calls under way. Its zero value is ready for use.
type Group[Key comparable, Result any] struct {
	mu    sync.Mutex
	calls map[Key]*Call[Result]
}

// Call is one call, under way or finished.
type Call[Result any] struct {
	Began time.Time

	done   chan struct{}
	result Result
}

// Join returns the key's call. If none was under way it also returns finish:
// the caller must then do the work, and call finish once with its result.
func (g *Group[Key, Result]) Join(key Key) (call *Call[Result], finish func(Result)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if call = g.calls[key]; call != nil {
		return call, nil
	}
	if g.calls == nil {
		g.calls = map[Key]*Call[Result]{}
	}
	call = &Call[Result]{Began: time.Now(), done: make(chan struct{})}
	g.calls[key] = call
	return call, func(result Result) {
		call.result = result
		g.mu.Lock()
		delete(g.calls, key)
		g.mu.Unlock()
		close(call.done)
	}
}

// Wait waits until the call is finished, ctx ends, or timeout has passed since
// the call began. A result that is there is returned however late it is fetched.
func (c *Call[Result]) Wait(ctx context.Context, timeout time.Duration) (result Result, finished bool) {
	overdue := time.NewTimer(timeout - time.Since(c.Began))
	defer overdue.Stop()
	select {
	case <-c.done:
	case <-overdue.C:
	case <-ctx.Done():
	}
	select {
	case <-c.done:
		return c.result, true
	default:
		return result, false
	}
}
