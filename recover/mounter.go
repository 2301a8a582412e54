package recover

import (
	"context"

	"github.com/csi-medic/csi-medic/registry"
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
