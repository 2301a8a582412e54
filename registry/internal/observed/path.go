package observed

import (
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Path is one check's copy of a Record, with what the check finds. A check works on
// copies, so that no lock is held while it reads /proc or waits for a server.
type Path struct {
	Record
	User
	Copies
	// Missing is true if the kernel has confirmed that nothing is mounted at the path,
	// and Abandoned if kubelet is then done with it.
	Missing, Abandoned bool
	// These are nil if the probe was not made. Submount is that of the first to fail.
	Probe, FileProbe, SubmountProbe *watcher.Result
	// OwnProbe is true if Probe is of this very directory, and not only of its filesystem.
	OwnProbe bool

	// The rest is set by the later steps.

	// Gone is true if the path is no longer the volume's.
	Gone bool
	// DaemonDied is true if the path or one of its binds has lost a FUSE daemon that took writes.
	DaemonDied bool
	// OpenFiles and WorkingDirs count what the pod's processes have on old mounts.
	OpenFiles, WorkingDirs int
	Holders                []volume.Holder
}

// User is what is known of a target path's pod at this moment.
type User struct {
	PodState  volume.PodState
	Processes proc.Pod
	// Started is when its oldest container started, if the API server says that all of them run.
	Started    time.Time
	OutOfReach event.Cause
	// IgnoresOpenFiles is true if its author is known to say that the application copes with them.
	IgnoresOpenFiles bool
}

// Copies is where else a target path's filesystem is mounted.
type Copies struct {
	Seen []Bind
	// Unseen holds the known binds of containers whose table could not be read this time.
	Unseen []volume.Bind
	// Incomplete is true if there was such a container.
	Incomplete bool
	Overlays   []Overlay
	// Visible has, by ID, the mounts of the pod's containers that are or were a volume's, and false for one that lies under another.
	Visible map[int]bool
}

// Bind is a volume.Bind as one check finds it. Its Health starts as the last check's.
type Bind struct {
	volume.Bind
	Entry mount.Entry
	// PID is that of a process in its container.
	PID int
	// New is true if no earlier check tied it to the volume, and Inferred if nothing but its likeness does.
	New, Inferred bool
	// Unused is true for one of kubelet's binds that no container has, as after an init container.
	Unused bool
	// Probe is its filesystem's answer, and OwnProbe is true if this very bind was asked, or one of the same directory.
	Probe    *watcher.Result
	OwnProbe bool
	// KnownNested is the Nested of the last check, and Works says whether this one's may replace it.
	KnownNested []volume.Nested
	Works       bool
}

// Overlay is an overlay in a container that has a layer in the volume.
type Overlay struct {
	mount.Entry
	PID int
	// Probe is the result of a lookup through all its layers.
	Probe *watcher.Result
}

// Leaving reports whether the path or its pod is on the way out.
func (p *Path) Leaving() bool { return p.State == Unpublishing || p.PodState == volume.PodLeaving }

// Running reports whether the pod has a container that can be seen.
func (p *Path) Running() bool { return len(p.Processes.Containers) > 0 }

// Faulty reports whether anything is wrong with the path or its binds.
func (p *Path) Faulty() bool {
	return !p.Gone && (p.Status.Faulty() || slices.ContainsFunc(p.Seen, func(b Bind) bool { return b.Faulty() }))
}

// CurrentBinds returns the binds to remember. Nested mounts that have vanished are
// forgotten only if their bind works: otherwise its death is what removed them.
func (p *Path) CurrentBinds() []volume.Bind {
	binds := slices.Clone(p.Unseen)
	for _, seen := range p.Seen {
		bind := seen.Bind
		if !seen.Works {
			bind.Nested = slices.Clone(seen.KnownNested)
			for _, nested := range seen.Nested {
				if !slices.ContainsFunc(seen.KnownNested, func(n volume.Nested) bool { return n.Path == nested.Path }) {
					bind.Nested = append(bind.Nested, nested)
				}
			}
		}
		slices.SortFunc(bind.Nested, func(a, b volume.Nested) int { return strings.Compare(a.Path, b.Path) })
		binds = append(binds, bind)
	}
	return binds
}

// Mount describes the path to others.
func (p *Path) Mount() volume.Mount {
	last := p.Genuine()
	m := volume.Mount{
		Kind: p.Kind, Path: p.Path, Name: p.Name, Ephemeral: p.Ephemeral, Linked: p.Link.Is, StagedAt: p.StagedAt,
		Type: last.Type, Device: p.Top.Device, BlockBacked: last.BlockBacked(), Server: last.Server(),
		ReadOnly: mount.HasOption(last.Options, "ro") && !last.ReadOnly(),
		Empty:    p.EmptyTmpfs(), Unmounting: p.State == Unpublishing, Unknown: !p.Status.Works() && !p.Status.Faulty(),
	}
	if p.Status.Faulty() {
		m.Health = p.Status.Health
	}
	if p.Mounted {
		m.Layers, m.Stacked = p.Top.Layers, p.Top.Stacked
	}
	if p.Kind == volume.Target {
		m.Pod = volume.Pod{UID: p.Pod, State: p.PodState, Names: p.Names, OutOfReach: p.OutOfReach, Fault: p.Fault}
		if p.Leaving() {
			m.Pod.State = volume.PodLeaving
		}
	}
	return m
}

// EmptyTmpfs reports whether the path has a tmpfs that is not known to hold a file. Its root takes one inode.
func (p *Path) EmptyTmpfs() bool {
	return p.Top.Type == "tmpfs" && (p.Probe == nil || (p.Probe.Usage.UsedInodes <= 1 && p.Probe.Usage.UsedBytes == 0))
}
