package recover

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// part is some of a volume: paths, and the filesystems that are alive in it.
type part struct {
	paths   []string
	devices []uint64
}

func partOf(mounts ...volume.Mount) (p part) {
	for _, m := range mounts {
		p.paths = append(p.paths, m.Path)
	}
	return p
}

// partError is an obstacle that concerns one part of a volume, and must not hold up the rest.
type partError struct {
	error
	part
}

func (e partError) Unwrap() error { return e.error }

// setAside holds the parts that a round has finished with, and why each is still faulty.
type setAside []asidePart

type asidePart struct {
	part
	why *Skip
}

func (a setAside) mount(m volume.Mount) *Skip {
	for _, p := range a {
		if slices.Contains(p.paths, m.Path) || (remount.MayHoldWrites(m) && slices.Contains(p.devices, m.Device)) {
			return p.why
		}
	}
	return nil
}

func (a setAside) device(device uint64) *Skip {
	for _, p := range a {
		if slices.Contains(p.devices, device) {
			return p.why
		}
	}
	return nil
}

// has reports whether adding the part would add nothing.
func (a setAside) has(p part) bool {
	return !slices.ContainsFunc(p.paths, func(path string) bool { return a.mount(volume.Mount{Path: path}) == nil }) &&
		!slices.ContainsFunc(p.devices, func(device uint64) bool { return a.device(device) == nil })
}

// round tries all that can be repaired, once. The first attempt takes every faulty path of one server. Another
// follows for the rest of the volume, if that met an obstacle which concerns only a part, or if there are other servers.
func (j *job) round(ctx context.Context, t trigger) (last *attempt, steps []string, first error) {
	earlier := j.outage.obstacle
	j.outage.obstacle = Skip{}
	var aside setAside
	for {
		a := &attempt{healer: j.healer, id: j.id, trigger: t, journal: j.journal, outage: &j.outage, aside: aside, takeSlot: j.takeSlot}
		if t < byHand {
			a.refusal = j.retry.refusal.skip()
		}
		a.volume, _ = j.healer.volumes.Get(j.id)
		a.waitsFor = func(Skip) {}
		if t != dryRun {
			a.waitsFor = func(why Skip) { j.publishWait(a.volume, why) }
			j.publish(a.volume, cmp.Or(j.outage.obstacle, earlier, Skip{Cause: event.InProgress, Detail: "the repair is being prepared"}))
		}
		err := a.begin(ctx)
		if errors.Is(err, errQueued) {
			j.outage.obstacle = earlier
			return a, nil, err
		}
		var done part
		if partial, ok := errors.AsType[partError](err); ok {
			done, err = partial.part, partial.error
		} else if a.planned.otherServers {
			done = partOf(a.planned.remount...)
		}
		err = asSkip(err)
		if steps, first = append(steps, a.steps...), cmp.Or(first, err); t != dryRun {
			j.attempted(ctx, a, err)
		}
		stopped := interrupted(ctx, err)
		if !stopped && !aside.has(done) {
			why, _ := errors.AsType[*Skip](err)
			aside = append(aside, asidePart{done, cmp.Or(why, &Skip{Cause: event.Queued, Detail: "the next attempt is waited for"})})
			if a.aside, a.refusal = aside, j.retry.refusal.skip(); !decide(a.situation(a.volume)).empty() {
				continue
			}
		}
		if t == dryRun || (stopped && j.outage.obstacle == Skip{}) {
			j.outage.obstacle = earlier
		}
		return a, steps, first
	}
}

// interrupted reports whether an attempt ended for a reason that is no failure, and says nothing of the next.
func interrupted(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, errChanged) || errors.Is(err, registry.ErrPreempted) || errors.Is(err, registry.ErrNoVolume)
}
