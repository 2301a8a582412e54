package attribution

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Container is a container's mounts at one moment, as far as they concern its pod's volumes. It has none if they could not be read.
type Container struct {
	volume.Container
	PID   int
	Table mount.Table
}

// ReadContainers leaves out those that the runtime is still setting up. It needs only Targets and Owners.
// A container may see every mount of the node, so no more than one whole table is in memory at a time.
func (p Pod) ReadContainers(pod proc.Pod) []Container {
	var containers []Container
	for _, c := range pod.Containers {
		if c.Starting {
			continue
		}
		read := Container{Container: volume.Container{ID: c.ID, Namespace: c.Namespace, PIDs: c.PIDs}}
		for _, pid := range c.PIDs {
			if table, err := mount.ReadNamespaceTable(pid); err == nil && len(table) > 0 {
				read.PID, read.Table = pid, p.relevant(c.ID, table)
				break
			}
		}
		containers = append(containers, read)
	}
	return containers
}

// DropLookAlikes removes each bind that rests on a mount's type and source alone, if the pod
// has a volume that we know nothing of, or the node a look-alike that could be the pod's hostPath.
func (p Pod) DropLookAlikes(binds []observed.Bind) []observed.Bind {
	return slices.DeleteFunc(binds, func(b observed.Bind) bool { return b.Inferred && !p.onlyOrigin(b) })
}

func (p Pod) onlyOrigin(b observed.Bind) bool {
	siblings, err := os.ReadDir(filepath.Dir(filepath.Dir(b.Target)))
	if err != nil || slices.ContainsFunc(siblings, func(dir os.DirEntry) bool {
		return !slices.ContainsFunc(p.Targets, func(t Target) bool { return t.Name == dir.Name() && t.Genuine().Type != "" })
	}) {
		return false
	}
	node, err := mount.ReadTable(mount.TableOf(1))
	return err == nil && !slices.ContainsFunc(node, func(other mount.Entry) bool {
		kubelets := strings.Contains(other.Path, "/kubernetes.io") || strings.Contains(other.Path, "/volume-subpaths/")
		return !kubelets && alike(other, b.Entry)
	})
}
