package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Mounter makes one volume's mounts. A Healer detaches what is at the path
// before each call, and checks for itself what the call did.
type Mounter struct {
	// Mount stages or publishes the volume at m.Path, from the server that alt names.
	Mount func(ctx context.Context, m registry.Mount, alt Alternative) error
	// Unmount, if set, unstages or unpublishes. It is called only for a path that is
	// bare and empty: to undo a mount that is no longer wanted, or to make a driver
	// forget one that it claims to have made.
	Unmount func(ctx context.Context, m registry.Mount) error

	// Knows, if set, reports whether Mount can make this mount.
	Knows func(m registry.Mount) bool
	// Ready, if set, must succeed before anything is detached.
	Ready func(ctx context.Context) error
	// SelfMending makes Containers the mode, unless the Policy names another.
	SelfMending bool
}

// MounterFunc returns the Mounter for one attempt at a volume. An error is a
// failed attempt, unless it is one of those that a registry.RequestSource may return.
type MounterFunc func(ctx context.Context, volume registry.Volume) (Mounter, error)

// prepare gets the Mounter, and returns those of the mounts that it can make.
func (a *attempt) prepare(ctx context.Context, mounts []registry.Mount) ([]registry.Mount, error) {
	if a.healer.opts.Mounter == nil {
		return nil, skipf(event.NoRequest, "neither the proxy nor the API server is there to supply the volume's requests")
	}
	ctx, cancel := context.WithTimeout(ctx, a.healer.opts.CallTimeout)
	defer cancel()
	var err error
	a.mounter, err = a.healer.opts.Mounter(ctx, a.volume)
	switch {
	case errors.Is(err, registry.ErrNoRequest):
		return nil, skipf(event.NoRequest, "%v", err)
	case errors.Is(err, registry.ErrStateUnusable):
		return nil, skipf(event.StateUnusable, "%v", err)
	case errors.Is(err, registry.ErrNeedsTokens), a.mounter.SelfMending && a.healer.opts.Policy().modeFor(a.id.Driver) == "":
		a.outage.selfMending = true
		return nil, skipf(event.LeftToDriver, "%v", cmp.Or(err, errors.New("kubelet republishes this driver's volumes, so it mends the host itself")))
	case err != nil:
		return nil, err
	}

	var known []registry.Mount
	var skip *Skip
	for _, m := range mounts {
		if a.mounter.Knows == nil || a.mounter.Knows(m) {
			known = append(known, m)
			continue
		}
		if skip = skipf(event.NoRequest, "the request that mounted %s is not known", m.Path); m.Kind == registry.Staging {
			return nil, skip
		}
	}
	if skip != nil {
		if len(known) == 0 {
			return nil, skip
		}
		a.skipped(a.volume, skip, true)
	}
	if a.mounter.Ready != nil {
		if err := a.mounter.Ready(ctx); err != nil {
			return nil, fmt.Errorf("reaching driver %s: %w", a.id.Driver, err)
		}
	}
	return known, nil
}
