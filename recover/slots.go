package recover

import (
	"context"
	"errors"
	"slices"
)

// pool keeps a driver that hangs, or a zone that is lost, from holding up other repairs.
type pool struct {
	driver string
	hung   bool
}

// errQueued ends an attempt that would wait for a slot, and keep its plan and its goroutine
// meanwhile. Thousands of volumes can fail at once. The job begins again when it has the slot.
var errQueued = errors.New("the driver has as many repairs under way as --parallel-repairs allows")

// ticket is a place in a pool's line.
type ticket struct {
	job  *job
	pool pool
	// called is closed when it gets a slot.
	called chan struct{}
}

// waits takes nil too.
func (t *ticket) waits() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.called:
		return false
	default:
		return true
	}
}

func (h *Healer) enqueue(j *job, p pool) *ticket {
	t := &ticket{j, p, make(chan struct{})}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lines[p] = append(h.lines[p], t); len(h.lines[p]) <= h.opts.Parallel {
		close(t.called)
	}
	return t
}

// dequeue gives up a slot or a place. A second call does nothing.
func (h *Healer) dequeue(t *ticket) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.Index(h.lines[t.pool], t)
	if i < 0 {
		return
	}
	line := slices.Delete(h.lines[t.pool], i, i+1)
	if h.lines[t.pool] = line; i < h.opts.Parallel && len(line) >= h.opts.Parallel {
		next := line[h.opts.Parallel-1]
		close(next.called)
		h.start(next.job)
	}
}

// takeSlot uses the job's ticket, or gets one. If that has to wait, it calls waiting, whose error ends the wait and keeps the place.
func (j *job) takeSlot(ctx context.Context, p pool, waiting func() error) (release func(), err error) {
	if j.ticket == nil || j.ticket.pool != p {
		j.leaveLine()
		j.ticket = j.healer.enqueue(j, p)
	}
	t := j.ticket
	if t.waits() {
		if err := waiting(); err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-t.called:
		}
	}
	j.ticket = nil
	return func() { j.healer.dequeue(t) }, nil
}

func (j *job) leaveLine() {
	if j.ticket != nil {
		j.healer.dequeue(j.ticket)
		j.ticket = nil
	}
}
