package registry

import (
	"context"
	"sync"
	"time"
)

// cohort lets repairs that run side by side share a reading of the mount table and of the processes.
// Each such reading costs as much as the node is large, and every repair needs two.
// Sharing changes no guarantee: the reading begins after the last of them has asked for it.
type cohort struct {
	mu sync.Mutex
	// members counts the leases, and waiting those that are in gather.
	members, waiting int
	// gathered is closed when those go on.
	gathered chan struct{}
}

// These bound how long a repair waits for the others.
const (
	leastWait   = 15 * time.Millisecond
	longestWait = 500 * time.Millisecond
)

func (c *cohort) join() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members++
}

func (c *cohort) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.members--; c.waiting >= c.members {
		c.release()
	}
}

func (c *cohort) active() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.members > 0
}

// gather waits until every member has called it. One that is slow holds the others
// up for a few times the cost of a reading at most.
func (c *cohort) gather(ctx context.Context, cost time.Duration) {
	c.mu.Lock()
	if c.gathered == nil {
		c.gathered = make(chan struct{})
	}
	gathered := c.gathered
	if c.waiting++; c.waiting >= c.members {
		c.release()
	}
	c.mu.Unlock()

	select {
	case <-gathered:
		return
	case <-ctx.Done():
	case <-time.After(min(max(leastWait, 3*cost), longestWait)):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered == gathered {
		c.release()
	}
}

func (c *cohort) release() {
	if c.gathered != nil {
		close(c.gathered)
	}
	c.gathered, c.waiting = nil, 0
}
