package observed

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// Record is all that is kept of a path from one check to the next. Its slices are shared: replace them, and do not change them.
type Record struct {
	Place
	State State
	Host
	History
}

// Place says which path it is.
type Place struct {
	Volume volume.ID
	Kind   volume.MountKind
	// Path is spelt as kubelet spells it, and Resolved as the mount table does.
	Path, Resolved string
	// Pod is a UID, and Name kubelet's name for the volume. Both are empty for a path outside kubelet's layout.
	Pod, Name string
	Ephemeral bool
}

// Host is what the host's mount table says of a path.
type Host struct {
	// Top is the highest mount at the path while Mounted is true, and then the last one.
	Top     mount.Stack
	Mounted bool
	// Substitute is true if Top is not the volume: it is a placeholder, or a bind of the unmounted staging directory.
	Substitute bool
	// Former is the volume's mount before Top, which containers may still hold.
	Former mount.Entry
	// Left tells of the last time that the volume's mount was taken away or covered.
	Left Departure
	// SubPaths are the binds that kubelet keeps of a target path.
	SubPaths  []mount.Stack
	Submounts []Submount
	// Link is set if the path is a symbolic link. Top is then the mount that it leads into.
	Link Link
}

// Departure says when the table first showed that a filesystem had left a path.
// Its device number goes to another filesystem as soon as nothing holds it.
type Departure struct {
	Device uint64
	At     time.Time
}

// Link says in whose mount namespace a link was followed.
type Link struct {
	Is bool
	// PID is 0 for the monitor's own.
	PID int
}

// Submount is a FUSE mount inside a volume.
type Submount struct {
	mount.Entry
	// Automounted is true below autofs, where every use puts its expiry off.
	Automounted bool
}

// History is what earlier checks have learnt.
type History struct {
	// Status is the last conclusive result.
	Status Status
	// MovedSince is when probes began to find another mount than the table shows.
	MovedSince time.Time
	// These say what has ever been true of the path.
	Answered, Writable, HadContainers bool
	// FileRead is the probe file that was last found to be there.
	FileRead string
	// Replaced is true from when the path gets another filesystem until that one has answered.
	Replaced bool
	// Epoch counts the times that this has happened.
	Epoch int

	// ContainersRead has the IDs of the pod's containers whose mounts a check has read.
	ContainersRead []string

	Binds []volume.Bind
	Names volume.Names
	// Refusal is why the last repair could not replace one of the binds.
	Refusal volume.PodFault
	Stored
}

// Stored is the part of the History, beside Binds, that outlasts a restart of the monitor.
type Stored struct {
	// StagedAt is as in volume.Mount.
	StagedAt string `json:"stagedAt,omitempty"`
	// Root is as it last answered. RootBefore is as it was before a replacement that may have locked the pod out.
	Root       watcher.Root    `json:"root,omitzero"`
	RootBefore watcher.Root    `json:"rootBefore,omitzero"`
	OldMounts  []OldMount      `json:"oldMounts,omitempty"`
	Fault      volume.PodFault `json:"fault,omitzero"`
}

// OldMount is a mount that a container had at Path, and on which its processes may still have files.
type OldMount struct {
	Container string `json:"container"`
	Path      string `json:"path"`
	MountID   int    `json:"mountID"`
	Device    uint64 `json:"device"`
	// Dead is true if it no longer works, although its successor may have the same device.
	Dead bool `json:"dead,omitempty"`
	// Replaced is as in volume.Holder.
	Replaced time.Time `json:"replaced,omitzero"`
}

// Status is a path's own condition. The zero value stands for one that has not been probed.
type Status struct {
	Condition volume.Condition
	// Health has only an Error if the condition is Unknown.
	volume.Health
	// Refused is true for an Unknown path whose server is there, and has never let the monitor in.
	Refused bool
}

// Works reports whether the path has answered, and nothing is wrong with it.
func (s Status) Works() bool { return s.Condition == volume.Healthy }

// Answers reports whether the path works, as far as the monitor is allowed to see.
func (s Status) Answers() bool { return s.Works() || s.Refused }

// Genuine returns the last mount at the path that was the volume.
func (h Host) Genuine() mount.Entry {
	if h.Substitute {
		return h.Former
	}
	return h.Top.Entry
}

// Unread reports whether the path is known to be mounted, and has not yet been read from the table.
func (r *Record) Unread() bool {
	return r.State == Published && r.Top.Type == "" && r.Status == Status{}
}

// InUse reports whether the path is one of its volume's mounts, as others see them.
func (r *Record) InUse() bool {
	return r.State == Discovered || r.State == Published || (r.State == Unpublishing && r.Mounted)
}

// Known returns the bind that the last check found in the same place.
func (h *History) Known(container, path string) (volume.Bind, bool) {
	if i := slices.IndexFunc(h.Binds, func(b volume.Bind) bool { return b.Container.ID == container && b.Path == path }); i >= 0 {
		return h.Binds[i], true
	}
	return volume.Bind{}, false
}

// Update takes in a new reading of the table, in which Former and Left are not set, and reports whether anything is new.
func (r *Record) Update(now Host) (changed bool) {
	if !slices.Equal(r.SubPaths, now.SubPaths) || !slices.Equal(r.Submounts, now.Submounts) {
		r.SubPaths, r.Submounts, changed = now.SubPaths, now.Submounts, true
	}
	if r.Mounted && !r.Substitute && (!now.Mounted || now.Top.Device != r.Top.Device) {
		r.Left = Departure{Device: r.Top.Device, At: time.Now()}
	}
	if !now.Mounted || (r.Mounted && r.Top == now.Top) {
		changed = changed || r.Mounted != now.Mounted
		r.Mounted = now.Mounted
		return changed
	}
	if last := r.Genuine(); last.Type != "" && last.Device != now.Top.Device {
		r.Former, r.Replaced = last, true
	}
	if !r.Mounted || r.Top.Device != now.Top.Device {
		r.Status = Status{}
	}
	r.Top, r.Mounted, r.Substitute, r.Link, r.MovedSince = now.Top, true, now.Substitute, now.Link, time.Time{}
	r.State = r.State.After(MountSeen)
	return true
}
