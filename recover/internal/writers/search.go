// Package writers shares the search for unwritten data among the repairs that need it.
//
// What counts as a sign of such data is left to package proc, and what follows from one to package recover.
package writers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// timeout bounds a pass over the processes, and with that the age of what it has seen.
const timeout = 10 * time.Second

var errOverdue = fmt.Errorf("the search for writers did not end within %v: a process or a filesystem is stuck, or the node has too many open files", timeout)

// Search makes one pass over the processes at a time. Those who ask meanwhile
// share the next, so every answer comes from a pass that began after its question.
type Search struct {
	find func(context.Context, []proc.Question) error
	// reached is the process that the pass under way is reading.
	reached atomic.Int64

	mu sync.Mutex
	// served is those whom the pass under way has yet to answer, and waiting those of the next.
	served, waiting []*asker
	// stop ends the pass under way. It is nil if there is none.
	stop context.CancelFunc
	// overdue is true while that pass is past its time.
	overdue bool
}

type asker struct {
	devices []uint64
	answer  chan error
}

// tell does nothing if there is an answer already.
func (a *asker) tell(err error) {
	select {
	case a.answer <- err:
	default:
	}
}

// NewSearch takes deviceOf as proc.FindWriters does.
func NewSearch(deviceOf func(context.Context, *os.File) (uint64, error)) *Search {
	s := &Search{}
	s.find = func(ctx context.Context, questions []proc.Question) error {
		return proc.FindWriters(ctx, questions, deviceOf, func(pid int) { s.reached.Store(int64(pid)) })
	}
	return s
}

func (s *Search) overdueAt() error {
	return fmt.Errorf("%w; it had got to %s", errOverdue, proc.Describe(int(s.reached.Load())))
}

// Check returns nil only if a whole pass has found no sign of unwritten data on these filesystems.
func (s *Search) Check(ctx context.Context, devices []uint64) error {
	a := &asker{devices, make(chan error, 1)}
	s.mu.Lock()
	if s.overdue { // another pass would be stuck at the same place
		s.mu.Unlock()
		return s.overdueAt()
	}
	if s.waiting = append(s.waiting, a); s.stop == nil {
		s.begin()
	}
	s.mu.Unlock()

	defer s.leave(a)
	select {
	case err := <-a.answer:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// leave ends a pass that nobody waits for.
func (s *Search) leave(a *asker) {
	s.mu.Lock()
	defer s.mu.Unlock()
	same := func(other *asker) bool { return other == a }
	s.served, s.waiting = slices.DeleteFunc(s.served, same), slices.DeleteFunc(s.waiting, same)
	if len(s.served) == 0 && s.stop != nil {
		s.stop()
	}
}

// begin starts a pass for those who wait. The caller holds mu.
func (s *Search) begin() {
	ctx, stop := context.WithCancel(context.Background())
	s.served, s.waiting, s.stop = s.waiting, nil, stop
	questions := make([]proc.Question, len(s.served))
	for i, a := range s.served {
		questions[i] = proc.Question{Devices: a.devices, Found: func(sign string) { a.tell(errors.New(sign)) }}
	}
	done := make(chan error, 1)
	go func() { done <- s.find(ctx, questions) }() // it ends with ctx, or with a read that no context can cut short
	go func() {
		defer stop()
		select {
		case err := <-done:
			s.end(err)
		case <-time.After(timeout):
			stop()
			s.giveUp()
			s.end(<-done) // nobody is left to be told
		}
	}()
}

func (s *Search) giveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range slices.Concat(s.served, s.waiting) {
		a.tell(s.overdueAt())
	}
	s.served, s.waiting, s.overdue = nil, nil, true
}

func (s *Search) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.served {
		a.tell(err)
	}
	if s.served, s.stop, s.overdue = nil, nil, false; len(s.waiting) > 0 {
		s.begin()
	}
}
