package attribution

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Target is one of a pod's target paths.
type Target struct {
	observed.Record
	Staging Staging
}

// Staging is what tells a bind of a volume's staging directory from a bind of what is mounted there.
type Staging struct {
	// Suffix is the staging path's last two names.
	Suffix string
	// Top is the zero value if nothing has been seen mounted there.
	Top mount.Entry
}

// StagingOf takes a volume's staging path, or nil if it has no record of one.
func StagingOf(id volume.ID, staging *observed.Record) Staging {
	if staging == nil {
		return Staging{Suffix: suffixOf(kubeletdir.StagingPath("/", id.Driver, id.Handle))}
	}
	return Staging{Suffix: suffixOf(staging.Resolved), Top: staging.Top.Entry}
}

func suffixOf(path string) string { return "/" + filepath.Base(filepath.Dir(path)) + "/globalmount" }

// Unmounted reports whether e was bound from the staging directory while nothing was mounted there.
func (s Staging) Unmounted(e mount.Entry) (subPath string, ok bool) {
	if s.Top.Type != "" && e.Device == s.Top.Device {
		return "", false
	}
	subPath, ok = belowSuffix(e, s.Suffix)
	// A driver that never mounts there may keep directories of its own below it.
	return subPath, ok && (s.Top.Type != "" || subPath == ".")
}

// SameMounts reports whether two views of a pod's target paths agree on what is and was mounted there.
func SameMounts(a, b []Target) bool {
	return slices.EqualFunc(a, b, func(a, b Target) bool {
		return a.Resolved == b.Resolved && a.Mounted == b.Mounted && a.Top == b.Top && a.Former == b.Former &&
			a.Staging == b.Staging && slices.Equal(a.SubPaths, b.SubPaths)
	})
}

// match says that a mount is a copy of part of a target path.
type match struct {
	target    *Target
	subPath   string
	unmounted bool
	evidence  evidence
}

// evidence ranks the reasons for a match.
type evidence int

const (
	// byLikeness: it has the type and source of the target path's mount, and its
	// filesystem is nobody else's on the host. This finds a bind left by a remount
	// before the monitor started.
	byLikeness evidence = iota + 1
	// byFormer: it is on the filesystem that the target path had before.
	byFormer
	// byDevice: it is on the target path's filesystem, placeholder or unmounted directory.
	byDevice
	// byHistory: it was the target path's at the last check. That never changes while its container lives.
	byHistory
)

// matches returns the best matches for a mount in one of the pod's containers.
// More than one means that they cannot be told apart.
func (p Pod) matches(container string, e mount.Entry) []match {
	// A container that sees the node's own kubelet directory has no copy of a volume there.
	if dir, _, ok := kubeletdir.Split(e.Path); e.Path == "/" || (ok && strings.HasPrefix(p.Targets[0].Resolved, dir+"/pods/")) {
		return nil
	}
	owner, onHost := p.Owners[e.Device]
	var best []match
	for i := range p.Targets {
		m, ok := p.Targets[i].match(container, e, onHost && owner != p.Targets[i].Volume)
		if !ok {
			continue
		}
		rank := 1
		if len(best) > 0 {
			rank = cmp.Compare(m.evidence, best[0].evidence)
			if rank == 0 && m.evidence != byLikeness {
				rank = cmp.Compare(depth(best[0].subPath), depth(m.subPath))
			}
		}
		if rank > 0 {
			best = best[:0]
		}
		if rank >= 0 {
			best = append(best, m)
		}
	}
	return best
}

func depth(subPath string) int {
	if subPath == "." {
		return 0
	}
	return strings.Count(subPath, "/") + 1
}

// match takes foreign to say that the host has e's filesystem as something other than this volume.
func (t *Target) match(container string, e mount.Entry, foreign bool) (match, bool) {
	m := match{target: t, evidence: byDevice}
	label, placeholder := e.Placeholder()
	var ok bool
	switch {
	case placeholder && label == volume.Mount{Path: t.Path}.Label():
		m.subPath, ok = ".", true
	case t.Mounted && e.Device == t.Top.Device:
		m.subPath, ok = mount.Below(t.Top.Subtree(), e.Subtree())
	}
	if !ok && !placeholder {
		m.subPath, m.unmounted = t.belowUnmounted(e)
		ok = m.unmounted
	}
	// Whatever else a container has mounted over the volume is its own affair.
	if known, found := t.Known(container, e.Path); found && !known.Ambiguous &&
		(ok || placeholder || e.Device == known.Device || e.Type == t.Genuine().Type) {
		m.subPath, m.evidence = known.SubPath, byHistory
		return m, true
	}
	if ok {
		m.subPath = strings.Clone(m.subPath)
		return m, true
	}
	for _, past := range []mount.Entry{t.Top.Entry, t.Former} {
		if subPath, ok := mount.Below(past.Subtree(), e.Subtree()); ok && !foreign && alike(past, e) {
			if m.subPath = strings.Clone(subPath); e.Device == past.Device {
				m.evidence = byFormer
				return m, true
			}
			if e.IsFUSE() || e.Server() != "" {
				m.evidence = byLikeness
			}
		}
	}
	return m, m.evidence == byLikeness
}

// matchSubPath is match for one of kubelet's binds, whose path already names its volume.
func (t *Target) matchSubPath(e mount.Entry) (match, bool) {
	if m, ok := t.match("", e, false); ok {
		return m, true
	}
	if _, placeholder := e.Placeholder(); placeholder { // its root says nothing of the subPath
		return match{}, false
	}
	subPath, ok := mount.Below(t.Genuine().Subtree(), e.Subtree())
	return match{target: t, subPath: strings.Clone(subPath)}, ok && e.Type == t.Genuine().Type
}

// belowUnmounted finds a mount of the node's own directory at the target path, or at the staging path.
func (t *Target) belowUnmounted(e mount.Entry) (subPath string, ok bool) {
	if strings.Contains(e.Root, t.Pod) {
		return belowSuffix(e, kubeletdir.TargetSuffix(t.Pod, t.Name))
	}
	return t.Staging.Unmounted(e)
}

// belowSuffix goes by a directory's last names, since the root of the filesystem that holds it may be anywhere above.
func belowSuffix(e mount.Entry, suffix string) (subPath string, ok bool) {
	i := strings.Index(e.Subtree(), suffix)
	if i < 0 {
		return "", false
	}
	return mount.Below(suffix, e.Subtree()[i:])
}

// alike reports whether two mounts come from the same place, as far as the table shows.
func alike(a, b mount.Entry) bool {
	if a.IsNFS() {
		return a.Type == b.Type && a.Server() == b.Server()
	}
	return a.Type == b.Type && a.Source == b.Source
}
