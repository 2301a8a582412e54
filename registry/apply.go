package registry

import (
	"path/filepath"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// reading is one reading of the mount table, with what discovery has added to it.
type reading struct {
	table  mount.Table
	stacks []mount.Stack
	// found holds the paths that are new.
	found []observed.Place
	// links has the mount that each linked target path leads into.
	links        map[string]observed.Host
	unidentified []string
}

// apply gives each record its lines of the table. It reports whether one of them can change unnoticed.
func (inv *inventory) apply(in reading) (unnoticed bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, place := range in.found {
		if r := inv.records[place.Resolved]; r == nil || (r.Volume.Driver == volume.UnknownDriver && r.Volume != place.Volume) {
			inv.add(place)
		}
	}
	hosts, owners := inv.sort(in)
	inv.table = tableFacts{inv.table.generation + 1, owners, in.unidentified}
	for _, vol := range inv.volumes {
		for _, r := range vol.records { // the staging path first
			host := hosts[r]
			if host == nil {
				host = &observed.Host{}
			}
			if host.Mounted && host.Top != r.Top {
				_, placeholder := host.Top.Placeholder()
				_, unmounted := vol.staging().Unmounted(host.Top.Entry)
				host.Substitute = placeholder || (unmounted && r.Kind == volume.Target)
			} else {
				host.Substitute = r.Substitute
			}
			if r.Update(*host) {
				vol.changed = true
				inv.wake(vol)
			}
			// An ext4 that turns read-only changes its line, and the kernel counts no change. A link leads into another table.
			unnoticed = unnoticed || r.Top.BlockBacked() || r.Link.Is
		}
	}
	return unnoticed
}

// sort finds the record that each line belongs to, and the volume that each filesystem does.
func (inv *inventory) sort(in reading) (map[*record]*observed.Host, map[uint64]volume.ID) {
	hosts, owners := make(map[*record]*observed.Host, len(inv.records)), make(map[uint64]volume.ID, len(inv.table.owners))
	hostOf := func(r *record) *observed.Host {
		if hosts[r] == nil {
			hosts[r] = &observed.Host{}
		}
		return hosts[r]
	}
	var autofs []mount.Entry
	for _, e := range in.table { // a direct map lies under what it has mounted
		if e.Type == "autofs" {
			autofs = append(autofs, e)
		}
	}
	for _, s := range in.stacks {
		r := inv.records[s.Path]
		if r != nil {
			hostOf(r).Top, hostOf(r).Mounted = s, true
		} else if dir, p, ok := kubeletdir.Split(s.Path); ok && p.Kind == kubeletdir.SubPath {
			if r = inv.records[dir+"/pods"+kubeletdir.TargetSuffix(p.Pod, p.Name)]; r != nil {
				hostOf(r).SubPaths = append(hostOf(r).SubPaths, s)
			}
		} else if outer := inv.enclosing(s); outer != nil && !ok {
			automounted := slices.ContainsFunc(autofs, func(e mount.Entry) bool { _, below := mount.Below(e.Path, s.Path); return below })
			hostOf(outer).Submounts = append(hostOf(outer).Submounts, observed.Submount{Entry: s.Entry, Automounted: automounted})
		}
		if owner, seen := owners[s.Device]; r != nil && (!seen || owner == r.Volume) {
			owners[s.Device] = r.Volume
		} else {
			owners[s.Device] = volume.ID{}
		}
	}
	for path, link := range in.links {
		if r := inv.records[path]; r != nil {
			host := hostOf(r)
			host.Top, host.Mounted, host.Link = link.Top, true, link.Link
		}
	}
	return hosts, owners
}

// enclosing returns the target path that a FUSE mount lies in.
func (inv *inventory) enclosing(s mount.Stack) *record {
	for dir := filepath.Dir(s.Path); s.IsFUSE() && dir != "/"; dir = filepath.Dir(dir) {
		if r := inv.records[dir]; r != nil && r.Kind == volume.Target {
			return r
		}
	}
	return nil
}
