package registry

import (
	"context"
	"time"
)

// schedule says when a volume is checked. Any number of hints cost one more check.
type schedule struct {
	// wanted is closed after the next check to begin; it is nil if none is wanted.
	wanted chan struct{}
	// working is true while a goroutine is there to check the volume.
	working bool
	// queued is true while checkEach has the volume in line.
	queued bool
}

// wake has the volume checked soon, and returns a channel that is closed then.
// The caller holds v.mu.
func (v *Volumes) wake(vol *volume) <-chan struct{} {
	ctx := v.running
	if ctx == nil {
		return nil
	}
	if vol.wanted == nil {
		vol.wanted = make(chan struct{})
	}
	if !vol.working {
		vol.working = true
		v.checks.Go(func() { v.work(ctx, vol) })
	}
	return vol.wanted
}

// wakeVolume is wake for a caller that does not hold v.mu.
func (v *Volumes) wakeVolume(vol *volume) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.wake(vol)
}

func (v *Volumes) work(ctx context.Context, vol *volume) {
	for more := true; more; {
		select {
		case <-ctx.Done():
			return
		case vol.turn <- struct{}{}:
		}
		v.mu.Lock()
		done := vol.wanted
		vol.wanted = nil
		v.mu.Unlock()

		v.check(ctx, vol)
		<-vol.turn
		close(done)

		v.mu.Lock()
		more = vol.wanted != nil
		vol.working = more
		v.mu.Unlock()
	}
}

// headStart is how long checkEach waits for one volume before it starts the next.
const headStart = 2 * time.Millisecond

// checkEach has some volumes checked, one after another so that hundreds of
// probes do not take hundreds of threads. One that is slow holds none back.
func (v *Volumes) checkEach(which func(*volume) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	ctx := v.running
	var line []*volume
	for _, vol := range v.volumes {
		if which(vol) {
			line = append(line, vol)
		}
	}
	if len(line) == 1 {
		v.wake(line[0])
		return
	}
	waiting := line[:0]
	for _, vol := range line {
		if !vol.queued {
			vol.queued, waiting = true, append(waiting, vol)
		}
	}
	if ctx == nil || len(waiting) == 0 {
		return
	}
	v.checks.Go(func() {
		patience := time.NewTimer(headStart)
		defer patience.Stop()
		for _, vol := range waiting {
			v.mu.Lock()
			vol.queued = false
			done := v.wake(vol)
			v.mu.Unlock()
			patience.Reset(headStart)
			select {
			case <-ctx.Done():
				return
			case <-done:
			case <-patience.C:
			}
		}
	})
}
