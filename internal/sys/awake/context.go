package awake

import (
	"context"
	"time"
)

// WithTimeout is context.WithTimeout, but for this process's pauses. It still has a
// deadline for gRPC to send, so that a server gives up on a caller that stays stopped.
func WithTimeout(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	c := &timed{Context: parent, limit: limit}
	c.ended, c.end = context.WithCancelCause(context.Background())
	if parent.Err() != nil {
		c.end(parent.Err())
	}
	c.watch = AfterFunc(limit, func() { c.end(context.DeadlineExceeded) })
	detach := context.AfterFunc(parent, func() { c.end(parent.Err()) })
	return c, func() {
		detach()
		c.watch.Stop()
		c.end(context.Canceled)
	}
}

// timed keeps its own cancellation out of Value, or contexts made from it would report Canceled for its timeout.
type timed struct {
	context.Context
	limit time.Duration
	watch *Stopwatch
	ended context.Context
	end   context.CancelCauseFunc
}

func (c *timed) Done() <-chan struct{} { return c.ended.Done() }

func (c *timed) Err() error {
	if err := c.Context.Err(); err != nil {
		c.end(err) // at once, as a context of the standard library does
	}
	return context.Cause(c.ended)
}

func (c *timed) Deadline() (time.Time, bool) {
	own := c.watch.Began().Add(c.limit)
	if parents, ok := c.Context.Deadline(); ok && parents.Before(own) {
		return parents, true
	}
	return own, true
}
