package registry

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/csi-medic/csi-medic/registry/internal/classify"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/internal/probing"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

const (
	// idleAfterQuiet is how long nothing must have happened to a volume before a poll only probes it.
	idleAfterQuiet = 15 * time.Second
	// rereadEvery bounds how long its containers' tables then go unread. Only a
	// privileged process can change those without the host's table or /proc showing it.
	rereadEvery = 2 * time.Minute
)

// idle is what lets a poll of a healthy volume cost a probe or two, and nothing for each pod.
type idle struct {
	probes probing.Idle
	file   string
	// until is when the next whole check is due.
	until time.Time
}

func idleAfter(current volume.Volume, result classify.Result, paths []*observed.Path, file string) idle {
	probes, ok := probing.IdleOf(paths, file)
	if !ok || current.Condition != volume.Healthy || result.SettlesIn > 0 || current.StateError != nil {
		return idle{}
	}
	// At random within the limit, so that volumes do not all fall due at one tick.
	return idle{probes, file, time.Now().Add(rereadEvery/2 + rand.N(rereadEvery/2))}
}

// scheduled is the scheduler's check.
func (c *checker) scheduled(ctx context.Context, vol *tracked, idleFor time.Duration) {
	if idleFor < idleAfterQuiet || !c.stillHealthy(ctx, vol) {
		c.check(ctx, vol, nil)
	}
}

// stillHealthy probes a volume to which nothing has happened, and reports whether that was enough.
func (c *checker) stillHealthy(ctx context.Context, vol *tracked) bool {
	inv, memory := c.inventory, c.memoryOf(vol)
	if time.Now().After(memory.idle.until) || memory.idle.file != c.observer.probeFile(vol) {
		return false
	}
	memory.checks++
	var root *watcher.Result
	for _, probe := range memory.idle.probes.Probes(memory.checks) {
		inv.mu.Lock()
		r, changed := inv.records[probe.Resolved], vol.changed
		inv.mu.Unlock()
		if r == nil || changed {
			return false
		}
		result := c.observer.ask(ctx, r, probe.Target)
		if !probe.Passed(result) {
			inv.mu.Lock()
			defer inv.mu.Unlock()
			vol.changed = true // so that the check does not leave this probe out
			return false
		}
		root = cmp.Or(root, result)
	}
	inv.mu.Lock()
	vol.last.Usage, vol.last.ProbeTime = root.Usage, root.Took
	current := vol.last
	inv.mu.Unlock()
	c.notify(current)
	return true
}
