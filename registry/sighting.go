package registry

import (
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// sighting is a Bind as one check finds it. Its Health starts as the last check's.
type sighting struct {
	Bind
	entry mount.Entry
	pid   int // of a process in its container
	// inferred is true if nothing but its likeness to the volume ties it there.
	inferred bool
	// noted is the Nested of the last check, and works says whether this one may replace it.
	noted []Nested
	works bool
}

// containerTable is a container's mounts at one moment. It has none if they could not be read.
type containerTable struct {
	Container
	pid    int
	stacks []mount.Stack
}

// sightBinds finds the binds of each target path.
func (v *Volumes) sightBinds(looks []*look) {
	tables := make([][]containerTable, len(looks))
	for i, l := range looks {
		if l.kind == Target && !l.leaving && !l.processes.Sandboxed && !l.genuine().BlockBacked() {
			tables[i] = readContainers(l.processes)
		}
	}
	sightAll := func() (news bool) {
		v.mu.Lock()
		defer v.mu.Unlock()
		for i, l := range looks {
			// A record that has been dropped may have left its volume with none.
			if l.kind == Target && !l.leaving && !l.genuine().BlockBacked() && v.records[l.resolved] == l.live {
				l.record = *l.live
				news = v.sight(l, tables[i]) || news
			}
		}
		return news
	}
	// Device numbers are reused at once. So a container's mount is first tied to
	// a volume only by a host table that is younger than the container's.
	if sightAll() && v.scan() == nil {
		sightAll()
	}
	for _, l := range looks {
		l.seen = slices.DeleteFunc(l.seen, func(s sighting) bool { return s.inferred && !v.corroborated(l, s.entry) })
	}
}

func readContainers(pod proc.Pod) []containerTable {
	var tables []containerTable
	for _, c := range pod.Containers {
		if c.Starting {
			continue
		}
		read := containerTable{Container: Container{ID: c.ID, Namespace: c.Namespace, PIDs: c.PIDs}}
		for _, pid := range c.PIDs {
			if table, err := mount.ReadTable(mount.TableOf(pid)); err == nil && len(table) > 0 {
				read.pid, read.stacks = pid, table.Visible()
				break
			}
		}
		tables = append(tables, read)
	}
	return tables
}

// sight sets l.seen, and reports whether any bind in a container is new.
func (v *Volumes) sight(l *look, tables []containerTable) (news bool) {
	l.seen, l.unread = nil, nil
	for _, s := range l.subPaths {
		if c, ok := l.live.claimSubPath(s.Entry); ok {
			l.seen = append(l.seen, l.sighting(Container{}, s, c))
		}
	}
	for _, table := range tables {
		for _, note := range l.binds {
			if table.stacks == nil && note.Container.ID == table.ID {
				l.unread = append(l.unread, note)
			}
		}
		claims := make([][]claim, len(table.stacks))
		for i, s := range table.stacks {
			claims[i] = v.claims(l.pod, table.ID, s.Entry)
		}
		for i, s := range table.stacks {
			own := slices.IndexFunc(claims[i], func(c claim) bool { return c.record == l.live })
			if own < 0 {
				continue
			}
			seen := l.sighting(table.Container, s, claims[i][own])
			seen.pid, seen.Ambiguous, seen.inferred = table.pid, len(claims[i]) > 1, claims[i][own].strength < byDevice
			seen.surround(table.stacks, claims)
			news = news || claims[i][own].strength != byNote
			l.seen = append(l.seen, seen)
		}
	}
	return news
}

func (l *look) sighting(container Container, s mount.Stack, c claim) sighting {
	seen := sighting{entry: s.Entry, Bind: Bind{
		Pod: l.pod, Container: container, Placement: placementOf(s.Entry), Origin: Origin{Target: l.path, SubPath: c.subPath},
		Type: l.genuine().Type, Device: s.Device, Layers: s.Layers, Bare: c.bare,
	}}
	if note, ok := l.note(seen.Bind); ok {
		seen.noted = note.Nested
		if note.Device == s.Device {
			seen.Health, seen.Dead = note.Health, note.Dead
		}
	}
	return seen
}

func (r *record) note(key Bind) (Bind, bool) {
	if i := slices.IndexFunc(r.binds, func(b Bind) bool { return b.Same(key) }); i >= 0 {
		return r.binds[i], true
	}
	return Bind{}, false
}

func placementOf(e mount.Entry) Placement {
	return Placement{Path: strings.Clone(e.Path), Options: strings.Clone(e.Options), Propagation: string(e.Propagation())}
}

// surround finds what lies above and below the bind in its container.
func (s *sighting) surround(stacks []mount.Stack, claims [][]claim) {
	for i, other := range stacks {
		if other.Path == s.Path {
			continue
		}
		if _, above := mount.Below(other.Path, s.Path); above && len(claims[i]) > 0 {
			s.Enclosed = true
		}
		rel, below := mount.Below(s.Path, other.Path)
		if !below || (len(claims[i]) == 0 && isAutomount(s.entry, other.Entry, rel)) {
			continue
		}
		nested := Nested{Placement: placementOf(other.Entry), Device: other.Device}
		if len(claims[i]) == 1 && claims[i][0].strength >= byDevice {
			nested.Origin = Origin{Target: claims[i][0].record.path, SubPath: claims[i][0].subPath}
		} else if !other.Unlinked() {
			nested.Subtree = strings.Clone(other.Subtree())
		}
		s.Nested = append(s.Nested, nested)
	}
}

// isAutomount reports whether the NFS client mounted child by itself, as it will again.
func isAutomount(parent, child mount.Entry, rel string) bool {
	exported, _ := mount.Below(parent.Subtree(), child.Subtree())
	return parent.IsNFS() && child.IsNFS() && exported == rel
}

// settled returns the Bind to remember. Nested mounts that have vanished are
// forgotten only if the bind works: otherwise its death is what removed them.
func (s sighting) settled() Bind {
	bind := s.Bind
	if !s.works {
		bind.Nested = slices.Clone(s.noted)
		for _, nested := range s.Nested {
			if !slices.ContainsFunc(s.noted, func(n Nested) bool { return n.Path == nested.Path }) {
				bind.Nested = append(bind.Nested, nested)
			}
		}
	}
	slices.SortFunc(bind.Nested, func(a, b Nested) int { return strings.Compare(a.Path, b.Path) })
	return bind
}
