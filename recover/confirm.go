package recover

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/recover/internal/rebind"
	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// errChanged ends an attempt whose plan was made for another state of things. Like a preemption, it is no failure.
var errChanged = errors.New("the volume or the policy changed meanwhile")

// answerLife is how long a server's answer is a reason to expect another.
const answerLife = 5 * time.Second

// confirm holds a plan against the present, at the last moment: it was made before the waits for a slot, the
// lease, the API server, the driver and the search for writers. It returns the plan with the binds as they are now.
func (r *repair) confirm(ctx context.Context, d decision) (decision, error) {
	choice := r.choice
	if len(d.remount) > 0 && time.Since(choice.at) > answerLife {
		if now, err := chooseServer(ctx, &r.host.Journal.Journal, d.remount, choice.basis, choice.rule); err != nil || now.Server != choice.Server {
			return d, cmp.Or(err, errChanged)
		}
	}
	if err := r.checkWritersByPart(ctx, d); err != nil {
		return d, err
	}
	if err := r.refresh(ctx); err != nil {
		return d, err
	}
	s := r.situation(r.volume)
	now := decide(s)
	switch {
	case now.empty() && now.skip != nil && !d.empty():
		return d, now.skip
	case !now.includes(d), (now.restageFrom == "") != (d.restageFrom == "") && len(d.remount) > 0, !reflect.DeepEqual(s.policy.failoverFor(r.volume.ID), choice.rule):
		return d, errChanged
	case len(d.remount) > 0 && s.basis(now.remount) != choice.basis:
		return d, errChanged
	}
	d.restageFrom, d.podName = now.restageFrom, r.volume.PodName
	d.rebind = slices.DeleteFunc(now.rebind, func(b volume.Bind) bool { return !among(d.rebind, b) })
	return d, mayDetachForGood(r.volume, d)
}

// includes reports whether d replaces all that the earlier decision does, and finds none of it more alive.
func (d decision) includes(earlier decision) bool {
	for _, was := range earlier.remount {
		if !slices.ContainsFunc(d.remount, func(m volume.Mount) bool {
			return m.Path == was.Path && (!remount.MayHoldWrites(m) || (remount.MayHoldWrites(was) && m.Device == was.Device))
		}) {
			return false
		}
	}
	return !slices.ContainsFunc(earlier.rebind, func(was volume.Bind) bool {
		return !slices.ContainsFunc(d.rebind, func(b volume.Bind) bool { return b.Same(was) && (b.Dead || !was.Dead) })
	})
}

// mayDetachForGood refuses to end the local tunnel of a mount that may yet answer, unless every bind of it can be
// replaced. A container that kept the old mount would hang for good, where it might have hung for a while.
func mayDetachForGood(v volume.Volume, d decision) error {
	const final = "detaching %s ends its local tunnel permanently, and pod %s could not be given the new mount: %v"
	for _, planned := range d.remount {
		m, _ := v.MountAt(planned.Path)
		if !remount.DetachIsFinal(m) || !remount.MayHoldWrites(m) {
			continue
		}
		// A staging path's tunnel serves every pod, a terminating one too.
		serves := func(target string) bool { return m.Kind == volume.Staging || target == m.Path }
		for _, target := range v.Mounts {
			if serves(target.Path) && target.Pod.OutOfReach != "" {
				return partError{skipf(event.LocalTunnel, final, m.Path, v.PodName(target.Pod.UID), target.Pod.OutOfReach), partOf(m)}
			}
		}
		for _, bind := range v.Binds {
			if !serves(bind.Target) {
				continue
			}
			if err := rebind.Check(bind); err != nil {
				return partError{skipf(event.LocalTunnel, final, m.Path, v.PodName(bind.Pod), err), partOf(m)}
			}
		}
	}
	return nil
}
