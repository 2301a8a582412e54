package oracle

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/csi-medic/csi-medic/test/node"
)

// oneFilesystem checks that the pods that can use a staged volume share it. Locks
// and caches do not reach from one FUSE daemon to another, though both work.
// It reads mount tables alone, so a hung volume cannot block it.
func oneFilesystem(host node.Table, v *node.Volume, r report, outcomes []outcome) error {
	if v.StagingPath == "" {
		return nil
	}
	places := map[string][]string{} // by device
	add := func(table node.Table, path, owner string) {
		device := deviceAt(table, path)
		places[device] = append(places[device], path+" of "+owner)
	}
	if r.outage == "" {
		add(host, v.StagingPath, "the host")
	}
	failing := failingPods(outcomes)
	for _, o := range outcomes {
		if failing[o.Pod.UID] != nil {
			continue
		}
		add(host, o.Pod.Target(v), "the host")
		subPaths := filepath.Join(o.Pod.Dir, "volume-subpaths", v.Name) + "/"
		for _, m := range host {
			if strings.HasPrefix(m.Mountpoint, subPaths) {
				add(host, m.Mountpoint, "the host")
			}
		}
		table := o.Container.Mounts()
		for _, m := range o.Container.Spec.Mounts {
			if m.Volume == v {
				add(table, m.Path, fmt.Sprint("process ", o.Container.PID()))
			}
		}
	}
	if len(places) > 1 || places[noMount] != nil {
		return fmt.Errorf("it is not on one filesystem: %v", places)
	}
	return nil
}

const noMount = "no mount"

// deviceAt returns the device of the top mount on a path. That need not be the
// last in the table, since a mount can be put beneath another.
func deviceAt(table node.Table, path string) string {
	stack := table.At(path)
	for _, m := range stack {
		if !slices.ContainsFunc(stack, func(above *mountinfo.Info) bool { return above.Parent == m.ID }) {
			return fmt.Sprintf("%d:%d", m.Major, m.Minor)
		}
	}
	return noMount
}
