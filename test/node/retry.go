package node

import (
	"context"
	"sync/atomic"
	"time"
)

// Operation is a mount or a teardown that kubelet repeats in the background.
type Operation struct {
	t        T
	failures atomic.Int64
	done     chan struct{}
}

// Retry calls try until it succeeds or the test ends, with a pause after each failure, as kubelet does.
func (n *Node) Retry(pause time.Duration, try func() error) *Operation {
	op := &Operation{t: n.t, done: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.Background())
	n.t.Cleanup(cancel)
	go func() {
		for try() != nil {
			op.failures.Add(1)
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
		close(op.done)
	}()
	return op
}

// Failures counts the tries that have failed so far.
func (op *Operation) Failures() int { return int(op.failures.Load()) }

// Succeeded reports whether a try has.
func (op *Operation) Succeeded() bool {
	select {
	case <-op.done:
		return true
	default:
		return false
	}
}

// Await waits until a try has succeeded.
func (op *Operation) Await() {
	op.t.Helper()
	Eventually(op.t, "kubelet's operation to succeed", op.Succeeded)
}
