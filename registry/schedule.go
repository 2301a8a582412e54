package registry

import (
	"context"
	"slices"
	"sync"
	"time"
)

// scheduler says when volumes are checked. Any number of hints cost one more check.
type scheduler struct {
	// check is called with the volume's turn. idleFor is how long nothing but the poll has asked for one.
	check   func(ctx context.Context, vol *tracked, idleFor time.Duration)
	workers sync.WaitGroup
	// places has an element for each check that has just begun.
	places chan struct{}

	mu      sync.Mutex
	running context.Context // nil unless checks may start
}

// A check holds a copy of its volume. So when all volumes fail together, only this many checks run at
// a time. One that waits for a server gives its place up after a while.
const (
	maxChecks = 128
	placeLife = 250 * time.Millisecond
)

func newScheduler() *scheduler { return &scheduler{places: make(chan struct{}, maxChecks)} }

// takePlace waits for a place, which is never for long.
func (s *scheduler) takePlace() (leave func()) {
	s.places <- struct{}{}
	expiry := time.AfterFunc(placeLife, func() { <-s.places })
	return func() {
		if expiry.Stop() {
			<-s.places
		}
	}
}

// schedule is the scheduler's part of a volume.
type schedule struct {
	// wanted is closed after the next check to begin; it is nil if none is wanted.
	wanted chan struct{}
	// working is true while a goroutine is there to check the volume.
	working bool
	// queued is true while poll has the volume in line.
	queued bool
	// served is true if a lease has had a check made since one was last wanted.
	served bool
	// woken is when anything but the poll last asked for a check.
	woken time.Time
	alarm *time.Timer
}

func (s *scheduler) start(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = ctx
}

// stop waits for the checks under way.
func (s *scheduler) stop() {
	s.mu.Lock()
	s.running = nil
	s.mu.Unlock()
	s.workers.Wait()
}

// wake has the volume checked in full, soon.
func (s *scheduler) wake(vol *tracked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	vol.schedule.woken = time.Now()
	s.request(vol)
}

// forgetIdle makes the next poll of these volumes a whole check.
func (s *scheduler) forgetIdle(volumes []*tracked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, vol := range volumes {
		vol.schedule.woken = time.Now()
	}
}

// serve lets a check that the caller is about to make stand for the one that is wanted.
func (s *scheduler) serve(vol *tracked) {
	s.mu.Lock()
	defer s.mu.Unlock()
	vol.schedule.served = true
}

// wakeIn replaces any earlier call's wait.
func (s *scheduler) wakeIn(vol *tracked, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if vol.schedule.alarm != nil {
		vol.schedule.alarm.Stop()
	}
	vol.schedule.alarm = time.AfterFunc(wait, func() { s.wake(vol) })
}

// request returns a channel that is closed after the check. The caller holds mu.
func (s *scheduler) request(vol *tracked) <-chan struct{} {
	ctx, plan := s.running, &vol.schedule
	if ctx == nil {
		return nil
	}
	if plan.served = false; plan.wanted == nil {
		plan.wanted = make(chan struct{})
	}
	if !plan.working {
		plan.working = true
		s.workers.Go(func() { s.work(ctx, vol) })
	}
	return plan.wanted
}

func (s *scheduler) work(ctx context.Context, vol *tracked) {
	plan := &vol.schedule
	for more := true; more; {
		select {
		case <-ctx.Done():
			return
		case vol.turn <- struct{}{}:
		}
		leave := s.takePlace()
		s.mu.Lock()
		done, served, idleFor := plan.wanted, plan.served, time.Since(plan.woken)
		plan.wanted = nil
		s.mu.Unlock()

		if !served {
			s.check(ctx, vol, idleFor)
		}
		leave()
		<-vol.turn
		close(done)

		s.mu.Lock()
		more = plan.wanted != nil
		plan.working = more
		s.mu.Unlock()
	}
}

// poll starts this many volumes together, and waits this long for them before it starts the next.
const (
	groupSize = 32
	headStart = 25 * time.Millisecond
)

// poll has volumes checked a group at a time, so that hundreds of probes do
// not take hundreds of threads. One that is slow holds none back for long.
func (s *scheduler) poll(volumes []*tracked) {
	if len(volumes) == 1 { // most likely one that has died, which should not wait in an earlier line
		s.wake(volumes[0])
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	line := slices.DeleteFunc(volumes, func(vol *tracked) bool { return vol.schedule.queued })
	if ctx := s.running; ctx != nil && len(line) > 0 {
		for _, vol := range line {
			vol.schedule.queued = true
		}
		s.workers.Go(func() {
			for group := range slices.Chunk(line, groupSize) {
				s.pollGroup(ctx, group)
			}
		})
	}
}

func (s *scheduler) pollGroup(ctx context.Context, group []*tracked) {
	done := make([]<-chan struct{}, len(group))
	s.mu.Lock()
	for i, vol := range group {
		vol.schedule.queued, done[i] = false, s.request(vol)
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, headStart)
	defer cancel()
	for _, each := range done {
		select {
		case <-ctx.Done():
		case <-each:
		}
	}
}
