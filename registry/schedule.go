package registry

import (
	"context"
	"slices"
	"time"
)

// schedule says when a volume is checked. Any number of hints cost one more check.
type schedule struct {
	// wanted is closed after the next check to begin; it is nil if none is wanted.
	wanted chan struct{}
	// working is true while a goroutine is there to check the volume.
	working bool
	// queued is true while pollEach has the volume in line.
	queued bool
}

// wake has the volume checked in full, soon. The caller holds v.mu.
func (v *Volumes) wake(vol *tracked) {
	vol.stirred = time.Now()
	v.poll(vol)
}

// poll has the volume looked at soon, and returns a channel that is closed then.
// The caller holds v.mu.
func (v *Volumes) poll(vol *tracked) <-chan struct{} {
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
func (v *Volumes) wakeVolume(vol *tracked) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.wake(vol)
}

func (v *Volumes) work(ctx context.Context, vol *tracked) {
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

		if !v.stillWell(ctx, vol) {
			v.check(ctx, vol)
		}
		<-vol.turn
		close(done)

		v.mu.Lock()
		more = vol.wanted != nil
		vol.working = more
		v.mu.Unlock()
	}
}

// pollEach starts this many volumes together, and waits this long for them before it starts the next.
const (
	groupSize = 32
	headStart = 25 * time.Millisecond
)

// pollEach has some volumes looked at, a group at a time so that hundreds of
// probes do not take hundreds of threads. One that is slow holds none back for long.
func (v *Volumes) pollEach(which func(*tracked) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	ctx := v.running
	var line []*tracked
	for _, vol := range v.volumes {
		if which(vol) {
			line = append(line, vol)
		}
	}
	if len(line) == 1 { // most likely one that has died
		v.wake(line[0])
		return
	}
	line = slices.DeleteFunc(line, func(vol *tracked) bool { return vol.queued })
	for _, vol := range line {
		vol.queued = true
	}
	if ctx != nil && len(line) > 0 {
		v.checks.Go(func() {
			for group := range slices.Chunk(line, groupSize) {
				v.pollGroup(ctx, group)
			}
		})
	}
}

func (v *Volumes) pollGroup(ctx context.Context, group []*tracked) {
	done := make([]<-chan struct{}, len(group))
	v.mu.Lock()
	for i, vol := range group {
		vol.queued, done[i] = false, v.poll(vol)
	}
	v.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, headStart)
	defer cancel()
	for _, each := range done {
		select {
		case <-ctx.Done():
		case <-each:
		}
	}
}
