package recover

import (
	"os"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// entrance is the way into the mount namespace of a bind, held open so that it
// cannot turn into another's when a PID is reused.
type entrance struct {
	pid   int
	inode uint64
	ns    *os.File // nil for the host
	root  *os.File
}

// enter refuses a container in which a bind cannot be matched exactly.
func enter(bind registry.Bind) (*entrance, error) {
	switch {
	case bind.Ambiguous:
		return nil, skipf(event.AmbiguousMount, "%s could be a mount of either of two of the pod's volumes", bind.Path)
	case mount.HasOption(bind.Options, "idmapped"):
		return nil, skipf(event.IDMapped, "%s is an ID-mapped mount", bind.Path)
	case bind.Container.ID == "":
		root, err := mount.Open("/")
		return &entrance{pid: os.Getpid(), root: root}, err
	case !mount.CanRestrict():
		return nil, skipf(event.KernelTooOld, "replacing a mount in a container needs Linux 5.12")
	}
	for _, pid := range bind.Container.PIDs {
		root, err := mount.Open(proc.Path(pid, "root"))
		if err != nil {
			continue
		}
		e := &entrance{pid: pid, inode: bind.Container.Namespace, root: root}
		if e.ns, err = proc.OpenMountNamespace(pid, e.inode); err != nil || !proc.InPod(pid, bind.Pod) {
			e.close()
			continue
		}
		if !proc.SharesUserNamespace(pid) && e.alive() {
			e.close()
			// A mount that we attach would not have its flags locked against the container's root.
			return nil, skipf(event.IDMapped, "the container has a user namespace of its own")
		}
		return e, nil
	}
	return nil, errBindGone
}

func (e *entrance) within(do func(mount.Namespace) error) error {
	if e.ns == nil {
		return do(mount.Namespace{})
	}
	return mount.Within(e.ns, do)
}

func (e *entrance) alive() bool { return e.ns != nil && proc.MountNamespace(e.pid) == e.inode }

func (e *entrance) layers(path string) int {
	table, _ := mount.ReadTable(mount.TableOf(e.pid))
	return len(table.Pile(path))
}

func (e *entrance) close() {
	_ = e.root.Close()
	if e.ns != nil {
		_ = e.ns.Close()
	}
}
