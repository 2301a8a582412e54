// Package pace turns a burst of hints into few runs of costly work.
package pace

import (
	"context"
	"time"
)

const (
	// rest is how many times its own length a run must be followed by idleness,
	// on average. It holds the work to 2% of a core however many hints come.
	rest = 50
	// credit is how much idleness can be saved up for a burst.
	credit = 3 * time.Second
	// burst is about what a repair takes.
	burst = 30 * time.Millisecond
	// longestWait keeps one run that was starved of CPU from delaying the next for long.
	longestWait = 3 * time.Second
)

// Signal says that work is wanted. Any number of sends count as one.
type Signal chan struct{}

// NewSignal returns a Signal that is not set.
func NewSignal() Signal { return make(Signal, 1) }

// Send sets the signal without waiting.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear unsets the signal.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

// Run calls work after each signal until ctx ends. Before a run it waits a
// little, so that a burst is seen whole and whoever caused it is not slowed.
// It waits on if runs have had more than their share.
func Run(ctx context.Context, wanted Signal, work func()) {
	var paidUntil time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-wanted:
		}
		if !Sleep(ctx, min(max(burst, time.Until(paidUntil)), longestWait)) {
			return
		}
		wanted.Clear()
		began := time.Now()
		work()
		cost := time.Since(began)
		owed := min(max(paidUntil.Sub(began), -credit)+rest*cost, longestWait)
		paidUntil = began.Add(owed)
	}
}

// Sleep reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// Tick is Sleep until the clock next reads a multiple of every. Loops that use it wake
// the process together, and to be woken costs an idle process more than the work does.
func Tick(ctx context.Context, every time.Duration) bool {
	return Sleep(ctx, time.Until(time.Now().Truncate(every).Add(every)))
}
