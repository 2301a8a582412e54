package probing

import (
	"os"
	"path"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/watcher"
)

// member is a mount or a bind whose health a probe decides.
type member struct {
	path  *observed.Path
	bind  *observed.Bind // nil for the path's own mount
	entry *mount.Entry
}

// filesystems lists each filesystem's members, those on the host first.
func filesystems(paths []*observed.Path) [][]member {
	// Mounts of different NFS exports can share a device number, and one may be stale while another is well.
	type filesystem struct {
		device uint64
		export string
	}
	var groups [][]member
	index := map[filesystem]int{}
	add := func(m member) {
		key := filesystem{device: m.entry.Device}
		if m.entry.IsNFS() {
			key.export = m.path.Top.Subtree()
		}
		i, found := index[key]
		if !found {
			i, groups = len(groups), append(groups, nil)
			index[key] = i
		}
		groups[i] = append(groups[i], m)
	}
	for _, p := range paths {
		if p.Mounted && !p.Missing && !p.Substitute {
			add(member{path: p, entry: &p.Top.Entry})
		}
	}
	for _, p := range paths {
		for i := range p.Seen {
			if bind := &p.Seen[i]; !bind.Bare && (!p.Substitute || bind.Device != p.Top.Device) {
				add(member{path: p, bind: bind, entry: &bind.Entry})
			}
		}
	}
	return groups
}

// sameDirectory reports whether one answer is certain to be true of both.
func (m member) sameDirectory(other member) bool {
	return m == other || (!m.entry.IsNFS() && m.entry.Root == other.entry.Root)
}

// distinct groups the members that the lead does not speak for.
func distinct(lead member, rest []member) (groups [][]member) {
	for _, m := range rest {
		if m.sameDirectory(lead) {
			continue
		}
		if i := slices.IndexFunc(groups, func(group []member) bool { return m.sameDirectory(group[0]) }); i >= 0 {
			groups[i] = append(groups[i], m)
		} else {
			groups = append(groups, []member{m})
		}
	}
	return groups
}

func (m member) store(result *watcher.Result, own bool) {
	if m.bind != nil {
		m.bind.Probe, m.bind.OwnProbe = result, own
	} else {
		m.path.Probe, m.path.OwnProbe = result, own
	}
}

// target reports false for a bind that is better left alone.
func (m member) target() (watcher.Target, bool) {
	p := m.path
	switch {
	case m.bind == nil && p.Link.Is:
		return targetOf(*m.entry, m.entry.Path, p.Link.PID), true
	case m.bind == nil:
		return targetOf(*m.entry, p.Path, 0), true
	case m.bind.Enclosed && !m.entry.IsNFS(): // the way to it leads through another volume
		return watcher.Target{}, false
	case m.bind.Container.ID == "" && !p.Running() && m.entry.Device == p.Top.Device: // kubelet unmounts its own binds without a call
		return watcher.Target{}, false
	default:
		return targetOf(*m.entry, m.bind.Path, m.bind.PID), true
	}
}

func targetOf(e mount.Entry, path string, pid int) watcher.Target {
	target := watcher.Target{Path: path, PID: pid, Device: e.Device, MountID: e.ID, BlockBacked: e.BlockBacked()}
	if uid, gid, sole := e.SoleUser(); sole && (int(uid) != os.Geteuid() || int(gid) != os.Getegid()) {
		target.User = watcher.User{UID: uid, GID: gid}
	}
	return target
}

func fileTarget(p *observed.Path, file string) watcher.Target {
	target, _ := member{path: p, entry: &p.Top.Entry}.target()
	target.File = path.Clean(file)
	return target
}
