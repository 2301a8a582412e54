package registry

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry/internal/checkpoint"
	"github.com/csi-medic/csi-medic/registry/internal/classify"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/internal/outage"
	"github.com/csi-medic/csi-medic/registry/internal/podfault"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// recheckEmpty is how often a tmpfs is probed while a container waits for its driver to fill it.
const recheckEmpty = time.Second

// checker takes a volume through the steps of a check: observe, classify, report.
type checker struct {
	opts      VolumeOptions
	inventory *inventory
	observer  *observer
	scheduler *scheduler
	// suspicious is called when a fault may be a teardown, which a container that has just started would disprove.
	suspicious func()
	// once is true for a Survey, which waits for nothing and writes nothing.
	once        bool
	subscribers []func(volume.Volume)
}

// checkMemory is what one check of a volume leaves for the next.
type checkMemory struct {
	checkpoint checkpoint.Checkpoint
	podFaults  podfault.Finder
	outages    outage.Tracker
	idle       idle
	// checks counts them.
	checks int
	// suspected is when a fault was first seen that may yet be a teardown.
	suspected time.Time
	// superseded is as in Report, and lasts as long as the outage.
	superseded []uint64
}

func (c *checker) memoryOf(vol *tracked) *checkMemory {
	if vol.memory == nil {
		vol.memory = &checkMemory{checkpoint: checkpoint.Checkpoint{Volume: vol.id, StateDir: c.opts.StateDir, Events: c.opts.Events}}
		vol.memory.outages.Began = vol.memory.checkpoint.OutageBegan
		vol.memory.podFaults.Grace = c.opts.ReopenGrace
		vol.memory.podFaults.Carried = c.observer.holds.carriedOf(vol.id)
	}
	return vol.memory
}

// check reads the truth about one volume, reports what has changed, and returns it. The caller
// holds the volume's turn. refused has a repair's reasons for leaving pods as they were.
func (c *checker) check(ctx context.Context, vol *tracked, refused map[string]volume.PodFault) volume.Volume {
	memory := c.memoryOf(vol)
	stateErr := memory.checkpoint.Load()
	s := c.observer.observe(ctx, vol, memory)

	var open podfault.Outage
	open.ID, open.Reason, _ = memory.outages.Open()
	var waits []time.Duration
	for _, p := range s.paths {
		if refusal, found := refused[p.Pod]; found {
			p.Refusal = volume.PodFault{Cause: refusal.Cause, Detail: refusal.Detail, RestartNeeded: true}
		}
		if p.Kind == volume.Target && !p.Gone {
			waits = append(waits, memory.podFaults.Update(ctx, p, open))
		}
		if p.EmptyTmpfs() && p.Status.Works() && p.Faulty() {
			waits = append(waits, recheckEmpty)
		}
		p.Binds, p.HadContainers = p.CurrentBinds(), p.HadContainers || p.Running()
	}
	if ctx.Err() != nil {
		current, _ := c.inventory.get(vol.id)
		return current
	}
	c.name(ctx, s.paths)

	current, paths, result, events := c.updateStatus(vol, s, stateErr)
	for _, e := range events {
		c.opts.Events.Emit(e)
	}
	if !c.once {
		memory.checkpoint.Save(paths)
		memory.checkpoint.SaveOutage(current)
		memory.idle = idleAfter(current, result, paths, c.observer.probeFile(vol))
		c.planNext(vol, result, waits)
	}
	c.notify(current)
	return current
}

// updateStatus stores what a check found, and returns the volume, its paths, and the events that are due.
func (c *checker) updateStatus(vol *tracked, s snapshot, stateErr error) (volume.Volume, []*observed.Path, classify.Result, []event.Event) {
	inv, memory := c.inventory, vol.memory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	paths, was := inv.commit(vol, s), vol.last

	before := classify.Before{Condition: was.Condition, Health: was.Health}
	_, _, before.OutagePods = memory.outages.Open()
	if c.once {
		before.SuspectedFor = math.MaxInt64
	} else if !memory.suspected.IsZero() {
		before.SuspectedFor = time.Since(memory.suspected)
	}
	result := classify.Volume(paths, before)
	now := describe(was, result, paths)
	now.StateError, now.Unidentified = stateErr, s.table.unidentified
	events := memory.outages.Advance(&now, result, paths)
	if now.Condition != volume.Unhealthy && result.SettlesIn == 0 {
		memory.superseded = nil
	}
	if len(vol.records) == 0 && inv.volumes[vol.id] == vol {
		delete(inv.volumes, vol.id)
		now.Gone = true
	}
	vol.last = now
	return now, paths, result, events
}

func describe(was volume.Volume, result classify.Result, paths []*observed.Path) volume.Volume {
	now := volume.Volume{ID: was.ID, Condition: result.Condition, Health: result.Health, Since: was.Since, Usage: was.Usage}
	if now.Condition != was.Condition {
		now.Since = time.Now()
	}
	now.Mounts = slices.Grow(now.Mounts, len(paths)) // it is kept, so it should have no room to spare
	for _, p := range paths {
		now.Mounts, now.Binds = append(now.Mounts, p.Mount()), append(now.Binds, p.Binds...)
		now.Holders = append(now.Holders, p.Holders...)
	}
	for _, p := range slices.Backward(paths) { // so that the first answer is the one that stays
		if p.Probe != nil {
			if now.ProbeTime = max(now.ProbeTime, p.Probe.Took); p.Probe.Err == nil {
				now.Usage = p.Probe.Usage
			}
		}
	}
	return now
}

// planNext sets the alarm for what the passing of time alone will change.
func (c *checker) planNext(vol *tracked, result classify.Result, waits []time.Duration) {
	switch memory := vol.memory; {
	case result.SettlesIn == 0:
		memory.suspected = time.Time{}
	case memory.suspected.IsZero():
		memory.suspected = time.Now()
		c.suspicious()
	}
	if waits = slices.DeleteFunc(append(waits, result.SettlesIn), func(d time.Duration) bool { return d == 0 }); len(waits) > 0 {
		c.scheduler.wakeIn(vol, slices.Min(waits))
	}
}

// name asks for the names of pods only when they are about to be reported.
func (c *checker) name(ctx context.Context, paths []*observed.Path) {
	if c.opts.Describe == nil || !slices.ContainsFunc(paths, func(p *observed.Path) bool {
		return p.Faulty() || p.Fault.Faulty() || p.Status.Condition == volume.Unknown
	}) {
		return
	}
	for _, p := range paths {
		if p.Pod != "" && (p.Names.Name == "" || (p.Names.Claim == "" && !p.Ephemeral)) {
			if names := c.opts.Describe(ctx, p.Mount()); names.Name != "" {
				p.Names = names
			}
		}
	}
}

func (c *checker) notify(current volume.Volume) {
	for _, notice := range c.subscribers {
		notice(current)
	}
}
