package hold

import (
	"fmt"
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// tables reads each mount table once for all the volumes that are looked at together.
type tables struct {
	list        func() []volume.Volume
	byNamespace map[uint64]mount.Table
	volumes     []volume.Volume
}

// of returns the table of a process's namespace, or with 0 the monitor's own.
func (t *tables) of(pid int) mount.Table {
	if pid == 0 {
		pid = os.Getpid()
	}
	namespace := proc.MountNamespace(pid)
	if _, read := t.byNamespace[namespace]; !read {
		if t.byNamespace == nil {
			t.byNamespace = map[uint64]mount.Table{}
		}
		t.byNamespace[namespace], _ = mount.ReadTable(mount.TableOf(pid)) // a process that has ended has none
	}
	return t.byNamespace[namespace]
}

// elsewhere looks in the namespaces of these processes for a mount of the filesystem that no repair of the volume replaces.
func (t *tables) elsewhere(v volume.Volume, device uint64, l *layout, pids ...int) Refusal {
	if t.volumes == nil {
		t.volumes = t.list()
	}
	for _, other := range t.volumes {
		if other.ID != v.ID && slices.ContainsFunc(other.Mounts, func(m volume.Mount) bool { return m.Device == device && works(m) && t.has(m.Path, device) }) {
			return Refusal{event.MountedElsewhere, fmt.Sprintf("volume %q is on the same filesystem", other.ID.Handle)}
		}
	}
	for path := range l.paths {
		if _, below := l.position(path); !below {
			return Refusal{event.MountedElsewhere, "none of the volume's paths shows all of the others, such as " + path}
		}
	}
	for _, pid := range pids {
		for _, e := range t.of(pid) {
			if e.Device != device {
				continue
			}
			// A path of kubelet's that the view lacks is a pod's that is just starting.
			if _, _, kubelets := kubeletdir.Split(e.Path); !kubelets && !slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return mount.Resolve(m.Path) == e.Path }) {
				return Refusal{event.MountedElsewhere, "the filesystem is also mounted at " + e.Path}
			}
		}
	}
	return Refusal{}
}

// has guards against a view that is behind: device numbers are used again at once.
func (t *tables) has(path string, device uint64) bool {
	resolved := mount.Resolve(path)
	return slices.ContainsFunc(t.of(0), func(e mount.Entry) bool { return e.Device == device && e.Path == resolved })
}
