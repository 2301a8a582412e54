package registry

import (
	"cmp"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// volume is the inventory's own state of a Volume. Volumes.mu guards it.
type tracked struct {
	id      VolumeID
	records []*record // the staging path first, then by path
	last    Volume
	checked time.Time
	outage  *outage
	// suspected is when a fault was first seen that may yet be a pod's teardown.
	suspected time.Time
	settling  *time.Timer
	// superseded holds the devices that a repair has replaced in this outage.
	superseded []uint64
	// lateBy is how long the last probe took, if it was answered after the timeout.
	lateBy time.Duration
	notes  storedNotes
	// rota picks the one NFS bind to probe while all is well; changed has all probed.
	rota    int
	changed bool

	// turn is held by whoever checks or repairs the volume.
	turn chan struct{}
	schedule
	quiet
	access
}

// record is the inventory's own state of a Mount.
type record struct {
	volume *tracked
	place
	path, resolved string
	ephemeral      bool

	// entry is the top mount at the path while mounted is true, and then the last one.
	entry   mount.Stack
	mounted bool
	// standIn is true if entry is a placeholder, or a bind of the bare staging directory.
	standIn bool
	// former is the real mount before entry, which containers may still hold.
	former mount.Entry
	// subPaths are the binds that kubelet keeps of a target path.
	subPaths []mount.Stack

	// expected is true while whoever mounted the path has not asked to unmount it.
	expected bool
	// leaving is true from the moment that they have.
	leaving bool
	calls   int // of kubelet's, under way for this path
	touches int // of ours, that could make an unmount fail

	verdict verdict
	// These say what has ever been true of the path.
	answered, writable, hadContainers bool
	// replaced is true if running containers cannot have the mount that is there now.
	replaced bool

	binds []Bind
	names Names
}

// verdict is what the last conclusive look found.
type verdict struct {
	known bool
	// refused is true for a mount that has never let the monitor in.
	refused bool
	Health
}

// volumeFor returns the volume, adding it if need be.
func (v *Volumes) volumeFor(id VolumeID) *tracked {
	vol := v.volumes[id]
	if vol == nil {
		vol = &tracked{id: id, turn: make(chan struct{}, 1), last: Volume{ID: id, Condition: Unknown, Since: time.Now()}}
		v.volumes[id] = vol
	}
	return vol
}

// add records a path as the volume's, in place of any other's.
func (v *Volumes) add(id VolumeID, p place, path, resolved string) *record {
	if old := v.records[resolved]; old != nil {
		v.drop(old)
	}
	r := &record{volume: v.volumeFor(id), place: p, path: path, resolved: resolved}
	v.records[resolved] = r
	if r.pod != "" {
		v.byPod[r.pod] = append(v.byPod[r.pod], r)
	}
	i, _ := slices.BinarySearchFunc(r.volume.records, r, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.resolved, b.resolved))
	})
	r.volume.records = slices.Insert(r.volume.records, i, r)
	return r
}

// drop forgets a path. The volume's next check notices if it was the last.
func (v *Volumes) drop(r *record) {
	if v.records[r.resolved] != r {
		return
	}
	same := func(other *record) bool { return other == r }
	delete(v.records, r.resolved)
	r.volume.records = slices.DeleteFunc(r.volume.records, same)
	if v.byPod[r.pod] = slices.DeleteFunc(v.byPod[r.pod], same); len(v.byPod[r.pod]) == 0 {
		delete(v.byPod, r.pod)
	}
	v.wake(r.volume)
}

// onFUSE reports whether the volume has a mount or bind of one of these FUSE filesystems.
func (vol *tracked) onFUSE(concerns func(device uint64) bool) bool {
	var asked uint64 // most of a volume's mounts share a device
	ask := func(device uint64) bool {
		if device == asked {
			return false
		}
		asked = device
		return concerns(device)
	}
	for _, r := range vol.records {
		if r.entry.IsFUSE() && (ask(r.entry.Device) || slices.ContainsFunc(r.binds, func(b Bind) bool { return ask(b.Device) })) {
			return true
		}
	}
	return false
}

// unseen reports whether the path is known to be mounted, and has not yet been read from the table.
func (r *record) unseen() bool { return r.expected && r.entry.Type == "" && !r.verdict.known }

// genuine returns the last mount at the path that was the volume.
func (r *record) genuine() mount.Entry {
	if r.standIn {
		return r.former
	}
	return r.entry.Entry
}

func (r *record) describe(state PodState) Mount {
	last := r.genuine()
	m := Mount{
		Kind: r.kind, Path: r.path, Name: r.name, Ephemeral: r.ephemeral,
		Type: last.Type, Device: r.entry.Device, BlockBacked: last.BlockBacked(), Server: last.Server(),
		Health: r.verdict.Health,
	}
	if r.mounted {
		m.Layers = r.entry.Layers
	}
	if r.kind == Target {
		m.Pod = Pod{UID: r.pod, State: state, Names: r.names}
	}
	return m
}

func describeServer(server string) string {
	if mount.IsTunnel(server) {
		return "through the local tunnel " + server
	}
	return "server " + server
}
