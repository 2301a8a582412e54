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

// ContainersRead returns the IDs of the containers that have been read, now or before.
func (p Pod) ContainersRead(before []string) (ids []string) {
	for _, c := range p.Containers {
		if len(c.Table) > 0 || slices.Contains(before, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// DropLookAlikes removes each inferred bind that could as well have come from somewhere else.
func (p Pod) DropLookAlikes(binds []observed.Bind) []observed.Bind {
	return slices.DeleteFunc(binds, func(b observed.Bind) bool { return b.Inferred && !p.onlyOrigin(b) })
}

func (p Pod) onlyOrigin(b observed.Bind) bool {
	if p.missed(b) {
		return nodeLacks(func(other mount.Entry) bool { return other.Device == b.Device })
	}
	return p.knowsEveryVolume(b.Target) && nodeLacks(func(other mount.Entry) bool { return alike(other, b.Entry) })
}

// missed reports whether the bind's device was seen to leave the target path between the container's start and
// the first reading of its mounts. What turns up in a container at a later reading may be anyone's, with a reused number.
func (p Pod) missed(b observed.Bind) bool {
	return slices.ContainsFunc(p.Targets, func(t Target) bool {
		return t.Path == b.Target && t.Left.Device == b.Device && !slices.Contains(t.ContainersRead, b.Container.ID) &&
			slices.ContainsFunc(b.Container.PIDs, func(pid int) bool { return proc.StartedBefore(pid, t.Left.At) })
	})
}

// knowsEveryVolume reports whether a mount has been seen for each of the pod's CSI volumes, which lie beside target.
func (p Pod) knowsEveryVolume(target string) bool {
	siblings, err := os.ReadDir(filepath.Dir(filepath.Dir(target)))
	return err == nil && !slices.ContainsFunc(siblings, func(dir os.DirEntry) bool {
		return !slices.ContainsFunc(p.Targets, func(t Target) bool { return t.Name == dir.Name() && t.Genuine().Type != "" })
	})
}

// nodeLacks reports whether the node has no such mount that could be a pod's hostPath.
func nodeLacks(such func(mount.Entry) bool) bool {
	node, err := mount.ReadTable(mount.TableOf(1))
	return err == nil && !slices.ContainsFunc(node, func(other mount.Entry) bool {
		kubelets := strings.Contains(other.Path, "/kubernetes.io") || strings.Contains(other.Path, "/volume-subpaths/")
		return !kubelets && such(other)
	})
}
