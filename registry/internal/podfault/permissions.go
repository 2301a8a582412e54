package podfault

import (
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// noteRoot follows the owner and mode of the volume's root. A change counts only if it
// came with a new filesystem: any other was made on purpose.
func noteRoot(p *observed.Path, replaced bool) {
	if !p.Status.Works() || p.Probe == nil || p.Probe.Err != nil || !p.OwnProbe {
		return
	}
	if replaced && p.RootBefore == (watcher.Root{}) {
		p.RootBefore = p.Root
	}
	p.Root = p.Probe.Usage.Root
	if p.Root.Unlinked = false; p.Root == p.RootBefore {
		p.RootBefore = watcher.Root{}
	}
}

// permissions finds a process that the old root let in, and the new one does not.
// Kubelet gives a volume to the pod's fsGroup once, when it sets the pod up.
func permissions(p *observed.Path) volume.PodFault {
	if p.RootBefore == (watcher.Root{}) {
		return volume.PodFault{}
	}
	asked := false
	for _, bind := range p.Seen {
		needed := uint32(mayAll)
		if mount.HasOption(bind.Options, "ro") {
			needed &^= mayWrite
		}
		for _, pid := range bind.Container.PIDs {
			user, alive := proc.UserOf(pid)
			if asked = asked || alive; alive && access(p.RootBefore, user)&needed&^access(p.Root, user) != 0 {
				return restart(event.PermissionsLost, "the volume's root was %d:%d with mode %04o, and is now %d:%d with mode %04o, which refuses %s",
					p.RootBefore.UID, p.RootBefore.GID, p.RootBefore.Mode&0o7777, p.Root.UID, p.Root.GID, p.Root.Mode&0o7777, proc.Describe(pid))
			}
		}
	}
	if !asked || p.Incomplete { // a container that has crashed will meet the same root
		return unchanged(p, event.PermissionsLost)
	}
	p.RootBefore = watcher.Root{}
	return volume.PodFault{}
}

// The permissions on a directory.
const (
	mayRead, mayWrite, maySearch = 4, 2, 1
	mayAll                       = mayRead | mayWrite | maySearch
)

func access(root watcher.Root, user proc.User) uint32 {
	switch {
	case user.Privileged:
		return mayAll
	case user.UID == root.UID:
		return root.Mode >> 6 & mayAll
	case slices.Contains(user.Groups, root.GID):
		return root.Mode >> 3 & mayAll
	default:
		return root.Mode & mayAll
	}
}
