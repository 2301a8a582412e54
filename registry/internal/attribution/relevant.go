package attribution

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// relevant keeps the entries of a container's table on which Copies depends: those that are
// or were the pod's volumes', those above and below them, and overlays with a layer in one.
// The result is not empty unless the table is, and does not keep the table's text in memory.
func (p Pod) relevant(container string, table mount.Table) (kept mount.Table) {
	p.Targets = slices.Clone(p.Targets)
	ids, subPaths := map[int]bool{}, map[uint64]bool{}
	for i := range p.Targets {
		t := &p.Targets[i]
		for _, bind := range t.Binds {
			ids[bind.MountID] = true
		}
		for _, old := range t.OldMounts {
			ids[old.MountID] = true
		}
		for _, s := range t.SubPaths {
			subPaths[s.Device] = true
		}
		// The other containers' binds would be gone through for each entry.
		t.Binds = slices.DeleteFunc(slices.Clone(t.Binds), func(b volume.Bind) bool { return b.Container.ID != container })
	}

	var copies region
	for _, e := range table {
		if ids[e.ID] || (len(p.Targets) > 0 && len(p.matches(container, e)) > 0) {
			copies.add(e.Path)
		}
	}
	var overlays region
	for _, e := range table {
		if slices.ContainsFunc(e.OverlayLayers(), copies.holds) {
			overlays.add(e.Path)
		}
	}
	for i, e := range table {
		if i == 0 || subPaths[e.Device] || copies.holds(e.Path) || copies.above[e.Path] || overlays.roots[e.Path] || overlays.above[e.Path] {
			kept = append(kept, e.Copy())
		}
	}
	return kept
}

// region is some directories, with all that lies in them.
type region struct {
	// above holds the directories on the way to the roots.
	roots, above map[string]bool
}

func (r *region) add(path string) {
	if r.roots == nil {
		r.roots, r.above = map[string]bool{}, map[string]bool{}
	}
	for r.roots[path] = true; path != "/"; {
		path = filepath.Dir(path)
		r.above[path] = true
	}
}

func (r *region) holds(path string) bool {
	for len(path) > 0 && !r.roots[path] {
		path = path[:max(strings.LastIndexByte(path, '/'), 0)]
	}
	return r.roots[path]
}
