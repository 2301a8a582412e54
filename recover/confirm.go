package recover

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry"
)

// A plan is made before the waits for a slot, the lease, the API server, the driver
// and the search for writers. Here it is held against the present, at the last moment.

// errChanged ends an attempt whose plan was made for another state of things. Like a preemption, it is no failure.
var errChanged = errors.New("the volume or the policy changed meanwhile")

// answerLife is how long a server's answer is a reason to expect another.
const answerLife = 5 * time.Second

// premises are what the choice of a server rests on.
type premises struct {
	// broken is true if any mount is to be made again, and lost if that is for its server's silence.
	broken, lost bool
	// stays is true if another mount works, or is only slow or the like. That settles the server.
	stays bool
}

func premisesOf(volume registry.Volume, broken []registry.Mount) premises {
	replaced := sitesOf(broken)
	return premises{
		broken: len(broken) > 0, lost: slices.ContainsFunc(broken, serverLost),
		stays: slices.ContainsFunc(volume.Mounts, func(m registry.Mount) bool {
			return m.Layers > 0 && (!m.Faulty() || (m.Pod.State != registry.PodLeaving && !slices.Contains(replaced, siteOf(m))))
		}),
	}
}

// confirm returns nil if the decision still holds, and the volume has no writer that forbids it.
func (a *attempt) confirm(ctx context.Context, d decision) error {
	if len(d.remount) > 0 && time.Since(a.chosen) > answerLife {
		if from, err := a.chooseServer(ctx, d.remount, a.premises.stays, a.rule); err != nil || from.server != a.from.server {
			return cmp.Or(err, errChanged)
		}
	}
	if err := a.checkPendingWrites(ctx, d); err != nil {
		return err
	}
	// A pod that is new matters before the repair only to its namespace, or to the choice of a server.
	living := len(d.living()) > 0
	if err := a.lease.CatchUp(living || len(a.rule.Alternatives) > 0 || len(a.healer.opts.Policy().Namespaces) > 0); err != nil {
		return err
	}
	look := a.lease.Check
	if living { // it may have answered this instant
		look = a.lease.Verify
	}
	if err := a.look(ctx, look); err != nil {
		return err
	}
	s := a.situation(a.volume, a.allowed)
	now := decide(s)
	switch {
	case now.empty() && now.skip != nil && !d.empty():
		return now.skip
	case !now.covers(d), !reflect.DeepEqual(s.policy.failoverFor(a.id), a.rule):
		return errChanged
	case len(d.remount) > 0 && premisesOf(a.volume, now.remount) != a.premises:
		return errChanged
	}
	return nil
}

// covers reports whether d replaces all that the earlier decision does, and finds none of it more alive.
func (d decision) covers(earlier decision) bool {
	for _, was := range earlier.remount {
		if !slices.ContainsFunc(d.remount, func(m registry.Mount) bool {
			return m.Path == was.Path && (!mayHoldWrites(m) || (mayHoldWrites(was) && m.Device == was.Device))
		}) {
			return false
		}
	}
	return !slices.ContainsFunc(earlier.rebind, func(was registry.Bind) bool {
		return !slices.ContainsFunc(d.rebind, func(b registry.Bind) bool { return b.Same(was) && (b.Dead || !was.Dead) })
	})
}
