package awake

import (
	"sync"
	"time"
)

// The bounds of a step. No clock of the kernel stands still for a stopped
// process, so a pause is known only by a step that takes far too long.
const (
	shortestStep = 10 * time.Millisecond
	longestStep  = 250 * time.Millisecond
)

// Stopwatch counts the time for which this process has run. It costs a timer until Stop.
type Stopwatch struct {
	step time.Duration

	mu sync.Mutex
	// began is moved forward by each pause, and seen is when the process was last known to run.
	began, seen time.Time
	timer       *time.Timer
	limit       time.Duration
	// expire is nil once it has been called.
	expire  func()
	stopped bool
}

// AfterFunc starts a Stopwatch that calls expire once, when it reads limit. It runs on after that.
func AfterFunc(limit time.Duration, expire func()) *Stopwatch {
	now := time.Now()
	s := &Stopwatch{step: min(max(limit/8, shortestStep), longestStep), began: now, seen: now, limit: limit, expire: expire}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(min(s.step, limit), s.tick)
	return s
}

func (s *Stopwatch) tick() {
	s.mu.Lock()
	if s.stopped {
		s.mu.Unlock()
		return
	}
	var due func()
	next := s.step
	if left := s.limit - s.read(); left <= 0 {
		due, s.expire, next = s.expire, nil, longestStep
	} else {
		next = min(next, left)
	}
	s.timer.Reset(next)
	s.mu.Unlock()
	if due != nil {
		due()
	}
}

// read takes any pause since the last reading off the clock.
func (s *Stopwatch) read() time.Duration {
	if !s.stopped {
		step, now := s.step, time.Now()
		if s.expire == nil {
			step = longestStep
		}
		if gap := now.Sub(s.seen); gap > 2*step {
			s.began = s.began.Add(gap - step)
		}
		s.seen = now
	}
	return s.seen.Sub(s.began)
}

// Elapsed reads the Stopwatch.
func (s *Stopwatch) Elapsed() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read()
}

// Began returns when it was started, made later by the length of each pause since.
func (s *Stopwatch) Began() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read()
	return s.began
}

// Stop freezes the reading, and frees the timer.
func (s *Stopwatch) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read()
	s.stopped = true
	s.timer.Stop()
}
