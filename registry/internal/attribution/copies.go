package attribution

import (
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Pod is all that attribution may know.
type Pod struct {
	// Targets has the target paths of all its volumes. It is not empty.
	Targets []Target
	// Owners has each filesystem that is visible on the host, with its volume if it is one volume's alone.
	Owners     map[uint64]volume.ID
	Containers []Container
	// OutOfReach is true if it may have others, which cannot be seen.
	OutOfReach bool
}

// Copies returns the copies of the target path with this index. It is a pure function.
func (p Pod) Copies(index int) observed.Copies {
	own, found := &p.Targets[index], observed.Copies{}
	for _, s := range own.SubPaths {
		if m, ok := own.matchSubPath(s.Entry); ok {
			bind := m.bind(volume.Container{}, s)
			bind.Unused = !p.OutOfReach && !slices.ContainsFunc(p.Containers, func(c Container) bool {
				return len(c.Table) == 0 || slices.ContainsFunc(c.Table, func(e mount.Entry) bool { return e.Device == s.Device && e.Subtree() == s.Subtree() })
			})
			found.Seen = append(found.Seen, bind)
		}
	}
	if own.Genuine().BlockBacked() { // a container has many mounts of the node's disks, and none is ever replaced
		return found
	}
	if len(p.Containers) > 0 {
		found.Visible = map[int]bool{}
	}
	for _, c := range p.Containers {
		if len(c.Table) == 0 {
			found.Incomplete = true
			for _, known := range own.Binds {
				if known.Container.ID == c.ID {
					found.Unseen = append(found.Unseen, known)
				}
			}
			continue
		}
		for _, e := range c.Table {
			found.Visible[e.ID] = false
		}
		stacks := c.Table.Visible()
		matches := make([][]match, len(stacks))
		for i, s := range stacks {
			found.Visible[s.ID], matches[i] = true, p.matches(c.ID, s.Entry)
		}
		for i, s := range stacks {
			if m, ok := matchOf(own, matches[i]); ok {
				bind := m.bind(c.Container, s)
				bind.PID, bind.Ambiguous = c.PID, len(matches[i]) > 1
				bind.New, bind.Inferred = m.evidence != byHistory, m.evidence < byDevice
				bind.Enclosed, bind.Nested = surroundings(s.Entry, stacks, matches)
				found.Seen = append(found.Seen, bind)
			} else if p.overlays(own, c, s.Entry) {
				found.Overlays = append(found.Overlays, observed.Overlay{Entry: s.Entry, PID: c.PID})
			}
		}
	}
	return found
}

func matchOf(own *Target, matches []match) (match, bool) {
	if i := slices.IndexFunc(matches, func(m match) bool { return m.target == own }); i >= 0 {
		return matches[i], true
	}
	return match{}, false
}

func (m match) bind(container volume.Container, s mount.Stack) observed.Bind {
	t := m.target
	bind := observed.Bind{Entry: s.Entry, Bind: volume.Bind{
		Pod: t.Pod, Container: container, Placement: placementOf(s.Entry), Origin: volume.Origin{Target: t.Path, SubPath: m.subPath},
		Type: t.Genuine().Type, Device: s.Device, MountID: s.ID, Layers: s.Layers, Bare: m.unmounted,
		Verified: s.Device == t.Top.Device || m.evidence == byFormer,
	}}
	if known, ok := t.Known(container.ID, s.Path); ok {
		if bind.KnownNested = known.Nested; known.Device == s.Device {
			bind.Health, bind.Dead, bind.Verified = known.Health, known.Dead, bind.Verified || known.Verified
		}
	}
	return bind
}

func placementOf(e mount.Entry) volume.Placement {
	return volume.Placement{Path: strings.Clone(e.Path), Options: strings.Clone(e.Options), Propagation: string(e.Propagation())}
}

// surroundings finds whether a volume lies above a bind in its container, and what lies below it.
func surroundings(bind mount.Entry, stacks []mount.Stack, matches [][]match) (enclosed bool, below []volume.Nested) {
	for i, other := range stacks {
		if other.Path == bind.Path {
			continue
		}
		if _, above := mount.Below(other.Path, bind.Path); above && len(matches[i]) > 0 {
			enclosed = true
		}
		rel, inside := mount.Below(bind.Path, other.Path)
		if !inside || (len(matches[i]) == 0 && isAutomount(bind, other.Entry, rel)) {
			continue
		}
		nested := volume.Nested{Placement: placementOf(other.Entry), Device: other.Device}
		if len(matches[i]) == 1 && matches[i][0].evidence >= byDevice {
			nested.Origin = volume.Origin{Target: matches[i][0].target.Path, SubPath: matches[i][0].subPath}
		} else if !other.Unlinked() {
			nested.Subtree = strings.Clone(other.Subtree())
		}
		below = append(below, nested)
	}
	return enclosed, below
}

// isAutomount reports whether the NFS client mounted child by itself, as it will again.
func isAutomount(parent, child mount.Entry, rel string) bool {
	exported, _ := mount.Below(parent.Subtree(), child.Subtree())
	return parent.IsNFS() && child.IsNFS() && exported == rel
}

// overlays reports whether e is an overlay with a layer in a copy of the target path, which it may hide.
// The kernel gives an overlay private clones of its layers, which no repair can reach.
func (p Pod) overlays(own *Target, c Container, e mount.Entry) bool {
	if e.Path == "/" { // its layers are spelt as on the host
		return false
	}
	return slices.ContainsFunc(e.OverlayLayers(), func(layer string) bool {
		return slices.ContainsFunc(c.Table, func(under mount.Entry) bool {
			if _, below := mount.Below(under.Path, layer); !below || under.ID == e.ID {
				return false
			}
			_, ok := matchOf(own, p.matches(c.ID, under))
			return ok
		})
	})
}
