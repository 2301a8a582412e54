package rebind

import (
	"os"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// namespace is the mount namespace of a bind, held open so that it cannot turn into another's when a PID is reused.
type namespace struct {
	pid   int
	inode uint64
	file  *os.File // nil for the host's
}

// openNamespace refuses a container in which a bind cannot be matched exactly.
func openNamespace(bind volume.Bind) (*namespace, error) {
	switch {
	case bind.Ambiguous:
		return nil, refusef(event.AmbiguousMount, "%s could be a mount of either of two of the pod's volumes", bind.Path)
	case mount.HasOption(bind.Options, "idmapped"):
		return nil, refusef(event.IDMapped, "%s is an ID-mapped mount", bind.Path)
	case bind.Container.ID == "":
		return &namespace{pid: os.Getpid()}, nil
	case !mount.CanOpenBeneath():
		return nil, refusef(event.KernelTooOld, "replacing a mount in a container needs Linux 5.6")
	}
	for _, pid := range bind.Container.PIDs {
		ns := &namespace{pid: pid, inode: bind.Container.Namespace}
		var err error
		if ns.file, err = proc.OpenMountNamespace(pid, ns.inode); err != nil || !proc.InPod(pid, bind.Pod) {
			ns.close()
			continue
		}
		if !proc.SharesUserNamespace(pid) && ns.alive() {
			ns.close()
			// A mount that we attach would not have its flags locked against the container's root.
			return nil, refusef(event.IDMapped, "the container has a user namespace of its own")
		}
		return ns, nil
	}
	return nil, ErrGone
}

func (n *namespace) within(do func(mount.Namespace) error) error {
	if n.file == nil {
		return do(mount.Namespace{})
	}
	return mount.Within(n.file, do)
}

func (n *namespace) alive() bool { return n.file != nil && proc.MountNamespace(n.pid) == n.inode }

func (n *namespace) table() mount.Table {
	table, _ := mount.ReadNamespaceTable(n.pid)
	return table
}

func (n *namespace) close() { _ = n.file.Close() } // nil is harmless
