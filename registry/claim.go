package registry

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// claim says that a mount is a copy of part of a target path.
type claim struct {
	record   *record
	subPath  string
	bare     bool
	strength strength
}

// strength ranks the evidence for a claim.
type strength int

const (
	// byLikeness: it has the type and source of the target path's mount, and its
	// filesystem is nobody else's on the host. This finds a bind left by a remount
	// before the monitor started.
	byLikeness strength = iota + 1
	// byFormer: it is on the filesystem that the target path had before.
	byFormer
	// byDevice: it is on the target path's filesystem, placeholder or bare directory.
	byDevice
	// byNote: it was the target path's at the last check. That never changes while its container lives.
	byNote
)

// claims returns the strongest claims that a pod's target paths have on a mount
// in one of its containers. More than one means that they cannot be told apart.
func (v *Volumes) claims(pod, container string, e mount.Entry) []claim {
	// A container that sees the node's own kubelet directory has no copy of a volume there.
	if _, nodeView := v.placeOf(e.Path); nodeView || e.Path == "/" {
		return nil
	}
	owner, onHost := v.owners[e.Device]
	var best []claim
	for _, r := range v.byPod[pod] {
		c, ok := r.claim(container, e, onHost && owner != r.volume)
		if !ok {
			continue
		}
		rank := 1
		if len(best) > 0 {
			rank = cmp.Compare(c.strength, best[0].strength)
			if rank == 0 && c.strength != byLikeness {
				rank = cmp.Compare(depth(best[0].subPath), depth(c.subPath))
			}
		}
		if rank > 0 {
			best = best[:0]
		}
		if rank >= 0 {
			best = append(best, c)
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

func (r *record) claim(container string, e mount.Entry, foreign bool) (claim, bool) {
	c := claim{record: r, strength: byDevice}
	label, placeholder := e.Placeholder()
	var ok bool
	switch {
	case placeholder && label == Mount{Path: r.path}.Label():
		c.subPath, ok = ".", true
	case r.mounted && e.Device == r.entry.Device:
		c.subPath, ok = mount.Below(r.entry.Subtree(), e.Subtree())
	}
	if !ok && !placeholder {
		c.subPath, c.bare = r.belowBare(e)
		ok = c.bare
	}
	// Whatever else a container has mounted over the volume is its own affair.
	if note, noted := r.note(Bind{Container: Container{ID: container}, Placement: Placement{Path: e.Path}}); noted && !note.Ambiguous &&
		(ok || placeholder || e.Device == note.Device || e.Type == r.genuine().Type) {
		c.subPath, c.strength = note.SubPath, byNote
		return c, true
	}
	if ok {
		c.subPath = strings.Clone(c.subPath)
		return c, true
	}
	for _, past := range []mount.Entry{r.entry.Entry, r.former} {
		if subPath, ok := mount.Below(past.Subtree(), e.Subtree()); ok && !foreign && alike(past, e) {
			if c.subPath = strings.Clone(subPath); e.Device == past.Device {
				c.strength = byFormer
				return c, true
			}
			if e.IsFUSE() || e.Server() != "" {
				c.strength = byLikeness
			}
		}
	}
	return c, c.strength == byLikeness
}

// corroborated says whether a claim that rests on a mount's type and source may
// stand. Many FUSE filesystems give all their mounts one source, so it may not
// if the pod has a volume that we know nothing of, or the node a look-alike
// that could be the pod's hostPath.
func (v *Volumes) corroborated(l *look, e mount.Entry) bool {
	siblings, err := os.ReadDir(filepath.Dir(filepath.Dir(l.path)))
	if err != nil {
		return false
	}
	v.mu.Lock()
	unknown := slices.ContainsFunc(siblings, func(dir os.DirEntry) bool {
		return !slices.ContainsFunc(v.byPod[l.pod], func(r *record) bool { return r.name == dir.Name() && r.genuine().Type != "" })
	})
	v.mu.Unlock()
	if unknown {
		return false
	}
	node, err := mount.ReadTable(mount.TableOf(1))
	return err == nil && !slices.ContainsFunc(node, func(other mount.Entry) bool {
		kubelets := strings.Contains(other.Path, "/kubernetes.io") || strings.Contains(other.Path, "/volume-subpaths/")
		return !kubelets && alike(other, e)
	})
}

// claimSubPath is claim for one of kubelet's binds, whose path already names its volume.
func (r *record) claimSubPath(e mount.Entry) (claim, bool) {
	if c, ok := r.claim("", e, false); ok {
		return c, true
	}
	subPath, ok := mount.Below(r.genuine().Subtree(), e.Subtree())
	return claim{record: r, subPath: strings.Clone(subPath)}, ok && e.Type == r.genuine().Type
}

// belowBare finds a mount of the node's directory at the target path, or at the staging path.
func (r *record) belowBare(e mount.Entry) (subPath string, ok bool) {
	if strings.Contains(e.Root, r.pod) {
		return belowSuffix(e, r.targetSuffix())
	}
	return r.belowBareStaging(e)
}

// belowBareStaging finds what was published while the staging path had lost its mount.
func (r *record) belowBareStaging(e mount.Entry) (subPath string, ok bool) {
	staging := r.volume.records[0]
	if staging.kind != Staging || staging.entry.Type == "" || e.Device == staging.entry.Device || !strings.Contains(e.Root, "/globalmount") {
		return "", false
	}
	return belowSuffix(e, "/"+filepath.Base(filepath.Dir(staging.resolved))+"/globalmount")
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
