package clients

import (
	"context"
	"fmt"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// borrow returns a working connection to name. It stays open, even if it is
// evicted, until the caller calls its calls.Done.
func (c *Cache) borrow(ctx context.Context, name string, wait bool) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entry(name)
	e.callers++
	if wait {
		e.waiters++
	}
	defer func() {
		e.callers--
		if wait {
			e.waiters--
		}
		c.forgetIfUnknown(e)
	}()

	for scanned := false; ; scanned = true {
		if c.life.Err() != nil {
			return nil, ErrClosed
		}
		if e.conn != nil && e.conn.broken() {
			c.evict(e, event.ConnectionLost)
			c.retry(e)
		}
		if e.conn != nil {
			e.conn.calls.Add(1)
			return e.conn, nil
		}

		var scanDone <-chan struct{}
		switch {
		case ctx.Err() != nil && e.err != nil:
			return nil, fmt.Errorf("%w: %w", ctx.Err(), e.err)
		case ctx.Err() != nil:
			return nil, fmt.Errorf("looking for the socket of %q: %w", name, ctx.Err())
		case !scanned || e.err == nil:
			scanDone = c.requestScan(e)
		case !wait:
			return nil, e.err
		}
		connected := e.connected
		c.mu.Unlock()
		select {
		case <-scanDone:
		case <-connected:
		case <-ctx.Done():
		case <-c.life.Done():
		}
		c.mu.Lock()
	}
}
