package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Mounter makes one volume's mounts. A Healer detaches what is at the path
// before each call, and checks for itself what the call did.
type Mounter struct {
	// Mount stages or publishes the volume at m.Path, from the server that alt names. It must be set.
	Mount func(ctx context.Context, m volume.Mount, alt Alternative) error
	// Unmount, if set, unstages or unpublishes. It is called only for a path that is
	// unmounted and empty: to undo a mount that is no longer wanted, or to make a driver
	// forget one that it claims to have made.
	Unmount func(ctx context.Context, m volume.Mount) error

	// Knows, if set, reports whether Mount can make this mount.
	Knows func(m volume.Mount) bool
	// Ready, if set, must succeed before anything is detached.
	Ready func(ctx context.Context) error
	// Credentials, if set, returns a digest of what Mount would log in with. After a
	// refusal the next attempt waits for a minute, unless this changes.
	Credentials func(m volume.Mount) string
	// SelfMending makes Containers the mode, unless the Policy names another.
	SelfMending bool
}

// MounterFunc returns the Mounter for one attempt at a volume. An error is a
// failed attempt, unless it is one of those that a volume.RequestSource may return.
type MounterFunc func(ctx context.Context, v volume.Volume) (Mounter, error)

// prepareMounter returns the Mounter, and those of the mounts that it can make.
func (a *attempt) prepareMounter(ctx context.Context, v volume.Volume, mounts []volume.Mount) (m Mounter, known []volume.Mount, err error) {
	opts := a.healer.opts
	if opts.Mounter == nil {
		return m, nil, skipf(event.NoRequest, "neither the proxy nor the API server is there to supply the volume's requests")
	}
	ctx, cancel := context.WithTimeout(ctx, opts.CallTimeout)
	defer cancel()
	switch m, err = opts.Mounter(ctx, v); {
	case errors.Is(err, volume.ErrNoRequest):
		return m, nil, skipf(event.NoRequest, "%v", err)
	case errors.Is(err, volume.ErrStateUnusable):
		return m, nil, skipf(event.StateUnusable, "%v", err)
	case errors.Is(err, volume.ErrNeedsTokens), m.SelfMending && opts.Policy().Mode(a.id.Driver) == "":
		a.outage.selfRepairing = true
		return m, nil, skipf(event.LeftToDriver, "%v", cmp.Or(err, errors.New("kubelet republishes this driver's volumes, so it repairs the host itself")))
	case driverAway(err):
		return m, nil, a.awaySkip(err)
	case err != nil:
		return m, nil, err
	case m.Mount == nil:
		return m, nil, errors.New("the Mounter has no Mount function")
	}

	var skip *Skip
	for _, each := range mounts {
		if m.knows(each) {
			known = append(known, each)
		} else if skip = skipf(event.NoRequest, "the request that mounted %s is not known", each.Path); each.Kind == volume.Staging {
			return m, nil, skip
		}
	}
	if skip != nil {
		if len(known) == 0 {
			return m, nil, skip
		}
		a.outage.blocked(v, skip)
	}
	if m.Ready != nil {
		if err := m.Ready(ctx); driverAway(err) {
			return m, nil, a.awaySkip(err)
		} else if err != nil {
			return m, nil, fmt.Errorf("reaching driver %s: %w", a.id.Driver, err)
		}
	}
	return m, known, nil
}

// driverAway reports whether nothing listens at the driver's socket, as while it restarts.
func driverAway(err error) bool {
	return errors.Is(err, clients.ErrNoAnswer) || status.Code(err) == codes.Unavailable
}

func (a *attempt) awaySkip(err error) *Skip {
	return skipf(event.DriverAway, "driver %s is not running, and the repair starts when it is back: %v", a.id.Driver, err)
}

// blameDriver tells a driver that ended in the middle of a call from one that answered Unavailable.
func (a *attempt) blameDriver(ctx context.Context, m Mounter, err error) error {
	if !driverAway(err) || m.Ready == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, a.healer.opts.CallTimeout)
	defer cancel()
	if driverAway(m.Ready(ctx)) {
		return a.awaySkip(err)
	}
	return err
}

func (m Mounter) knows(mount volume.Mount) bool { return m.Knows == nil || m.Knows(mount) }

// driver binds the Mounter to one server, for package remount.
func (m Mounter) driver(from candidate, opts Options, name string) remount.Driver {
	return remount.Driver{
		Server: from.Server, CallTimeout: opts.CallTimeout, MountWait: opts.MountWait,
		Mount:   func(ctx context.Context, mount volume.Mount) error { return m.Mount(ctx, mount, from.alternative) },
		Unmount: m.Unmount, Refuses: refusesCredentials,
		MayUnmount: func(mount volume.Mount) error {
			switch {
			case opts.Policy().Drivers[name].NeverUnpublish:
				return errors.New("the configuration says neverUnpublish")
			case mount.Ephemeral || m.Unmount == nil:
				return errors.New("the volume is inline, or may be deleted by it")
			case !m.knows(mount):
				return fmt.Errorf("the request that mounted %s is not known", mount.Path)
			}
			return nil
		},
	}
}
