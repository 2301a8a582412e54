package registry

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// reading is one reading of the mount table, with what discovery has added to it.
type reading struct {
	table *mount.Index
	// changed holds the paths at which the table may differ from the last reading's. No other is looked at.
	changed []string
	// found holds the paths that are new.
	found []observed.Place
	// links has the mount that each linked target path leads into.
	links        map[string]observed.Host
	unidentified []string
}

// apply gives the records that a reading concerns their lines of the table. It reports whether a line can change unnoticed.
func (inv *inventory) apply(in reading) (unnoticed bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, place := range in.found {
		if r := inv.records[place.Resolved]; r == nil || (r.Volume.Driver == volume.UnknownDriver && r.Volume != place.Volume) {
			inv.add(place)
		}
	}
	var concerned []*record
	for _, path := range slices.Concat(in.changed, slices.Collect(maps.Keys(inv.unread))) {
		var owner volume.ID
		if r := inv.records[path]; r != nil {
			owner = r.Volume
		}
		top, mounted := in.table.At(path)
		inv.owners.note(path, top.Device, owner, mounted)
		concerned = append(concerned, inv.concernedBy(path)...)
	}

	// Staging paths first.
	slices.SortFunc(concerned, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Resolved, b.Resolved))
	})
	for _, r := range slices.Compact(concerned) {
		inv.update(r, inv.hostOf(r, in))
		for _, bind := range r.SubPaths {
			inv.owners.note(bind.Path, bind.Device, r.Volume, true)
		}
	}
	inv.table = tableFacts{inv.table.generation + 1, inv.owners.current(), in.unidentified}
	return len(inv.volatile) > 0
}

// concernedBy returns the records whose lines depend on what is mounted at path.
func (inv *inventory) concernedBy(path string) (found []*record) {
	if dir, p, ok := kubeletdir.Split(path); ok && p.Kind == kubeletdir.SubPath {
		found = append(found, inv.records[dir+"/pods"+kubeletdir.TargetSuffix(p.Pod, p.Name)])
	}
	return slices.DeleteFunc(append(found, inv.records[path], inv.enclosing(path)), func(r *record) bool { return r == nil })
}

// enclosing returns the nearest target path above path.
func (inv *inventory) enclosing(path string) *record {
	for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
		if r := inv.records[dir]; r != nil && r.Kind == volume.Target {
			return r
		}
	}
	return nil
}

// hostOf finds a record's lines.
func (inv *inventory) hostOf(r *record, in reading) (host observed.Host) {
	host.Top, host.Mounted = in.table.At(r.Resolved)
	if link, linked := in.links[r.Resolved]; linked {
		host.Top, host.Mounted, host.Link = link.Top, true, link.Link
	}
	if dir, p, ok := kubeletdir.Split(r.Resolved); ok && p.Kind == kubeletdir.Target {
		for _, path := range in.table.Below(kubeletdir.SubPathsDir(dir, p.Pod, p.Name)) {
			top, mounted := in.table.At(path)
			if of, sub, _ := kubeletdir.Split(path); mounted && of == dir && sub.Kind == kubeletdir.SubPath && inv.records[path] == nil {
				host.SubPaths = append(host.SubPaths, top)
			}
		}
	}
	for _, path := range in.table.Below(r.Resolved) {
		top, mounted := in.table.At(path)
		if _, _, kubelets := kubeletdir.Split(path); mounted && top.IsFUSE() && !kubelets && inv.records[path] == nil && inv.enclosing(path) == r {
			host.Submounts = append(host.Submounts, observed.Submount{Entry: top.Entry, Automounted: automounted(in.table, path)})
		}
	}
	return host
}

// automounted looks at the path itself too, since a direct map lies under what it has mounted.
func automounted(table *mount.Index, path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if slices.ContainsFunc(table.Pile(path), func(e mount.Entry) bool { return e.Type == "autofs" }) {
			return true
		}
	}
	return false
}

func (inv *inventory) update(r *record, host observed.Host) {
	vol := r.tracked
	if host.Mounted && host.Top != r.Top {
		_, placeholder := host.Top.Placeholder()
		_, unmounted := vol.staging().Unmounted(host.Top.Entry)
		host.Substitute = placeholder || (unmounted && r.Kind == volume.Target)
	} else {
		host.Substitute = r.Substitute
	}
	if r.Update(host) {
		vol.changed, vol.fuse = true, nil
		inv.wake(vol)
	}
	// An ext4 that turns read-only changes its line, and the kernel counts no change. A link leads into another table.
	if delete(inv.volatile, r); r.Top.BlockBacked() || r.Link.Is {
		inv.volatile[r] = struct{}{}
	}
}
