package registry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/registry/internal/attribution"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// inventory holds the volumes and their paths. It reads no file and waits for nothing.
type inventory struct {
	// wake has a volume checked. It is called with mu held.
	wake func(*tracked)

	// mu guards all below, and what the comment on tracked says.
	mu      sync.Mutex
	volumes map[volume.ID]*tracked
	records map[string]*record   // by resolved path
	byPod   map[string][]*record // target paths, by pod UID
	table   tableFacts
	owners  owners
	// unread holds the paths that have gained or lost a record since discovery last looked.
	unread map[string]struct{}
	// volatile holds the records whose line can change unnoticed.
	volatile map[*record]struct{}
}

// tableFacts is what the last reading of the mount table says of the node as a whole. It is never changed.
type tableFacts struct {
	// generation counts the readings.
	generation int
	// owners has each filesystem that is visible on the host, with its volume if it is one volume's alone.
	owners map[uint64]volume.ID
	// unidentified is as in volume.Volume.
	unidentified []string
}

// tracked is a volume in the inventory.
type tracked struct {
	id volume.ID
	// turn is held by whoever checks or repairs the volume, and guards memory.
	turn   chan struct{}
	memory *checkMemory
	// The scheduler's lock guards this.
	schedule schedule

	// The inventory's lock guards the rest.
	records []*record // the staging path first, then by path
	last    volume.Volume
	// changed is true if a mount has changed since the last check.
	changed bool
	// fuse is worked out from the records when it is needed. Whoever changes their mounts or binds sets it to nil.
	fuse *fuseDevices
	late lateResults
	access
}

// record is a path in the inventory.
type record struct {
	observed.Record
	tracked *tracked
	calls   int // of kubelet's, under way for this path
	touches int // of ours, that could make an unmount fail
}

func newInventory(wake func(*tracked)) *inventory {
	return &inventory{
		wake: wake, volumes: map[volume.ID]*tracked{}, records: map[string]*record{}, byPod: map[string][]*record{},
		owners: newOwners(), unread: map[string]struct{}{}, volatile: map[*record]struct{}{},
	}
}

// add records a path, in place of any other volume's. The caller holds mu.
func (inv *inventory) add(place observed.Place) *record {
	if old := inv.records[place.Resolved]; old != nil {
		inv.drop(old)
	}
	vol := inv.volumes[place.Volume]
	if vol == nil {
		vol = &tracked{id: place.Volume, turn: make(chan struct{}, 1), last: volume.Volume{ID: place.Volume, Condition: volume.Unknown, Since: time.Now()}}
		inv.volumes[vol.id] = vol
	}
	r := &record{Record: observed.Record{Place: place}, tracked: vol}
	inv.records[r.Resolved], inv.unread[r.Resolved] = r, struct{}{}
	if r.Pod != "" {
		inv.byPod[r.Pod] = append(inv.byPod[r.Pod], r)
	}
	i, _ := slices.BinarySearchFunc(vol.records, r, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Resolved, b.Resolved))
	})
	vol.records = slices.Insert(vol.records, i, r)
	return r
}

// drop forgets a path. The volume's next check notices if it was the last. The caller holds mu.
func (inv *inventory) drop(r *record) {
	same := func(other *record) bool { return other == r }
	delete(inv.records, r.Resolved)
	delete(inv.volatile, r)
	r.tracked.fuse = nil
	inv.unread[r.Resolved] = struct{}{}
	r.tracked.records = slices.DeleteFunc(r.tracked.records, same)
	if inv.byPod[r.Pod] = slices.DeleteFunc(inv.byPod[r.Pod], same); len(inv.byPod[r.Pod]) == 0 {
		delete(inv.byPod, r.Pod)
	}
	inv.wake(r.tracked)
}

func (inv *inventory) get(id volume.ID) (volume.Volume, bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if vol := inv.volumes[id]; vol != nil && len(vol.last.Mounts) > 0 {
		return vol.last, true
	}
	return volume.Volume{}, false
}

func (inv *inventory) list() []volume.Volume {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	list := make([]volume.Volume, 0, len(inv.volumes))
	for _, vol := range inv.volumes {
		if len(vol.last.Mounts) > 0 {
			list = append(list, vol.last)
		}
	}
	return list
}

func (inv *inventory) all() []*tracked {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.Collect(maps.Values(inv.volumes))
}

func (inv *inventory) wakePod(uid string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, r := range inv.byPod[uid] {
		inv.wake(r.tracked)
	}
}

// onFUSE returns the volumes that have a mount, bind or submount of one of these FUSE filesystems.
func (inv *inventory) onFUSE(concerns func(device uint64) bool) (found []*tracked) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for _, vol := range inv.volumes {
		if vol.fuse == nil {
			vol.fuse = fuseOf(vol.records)
		}
		submount := slices.ContainsFunc(vol.fuse.submounts, concerns)
		vol.changed = vol.changed || submount // so that all of them are probed
		if submount || slices.ContainsFunc(vol.fuse.own, concerns) {
			found = append(found, vol)
		}
	}
	return found
}

// fuseDevices is the FUSE filesystems of a volume. Most of its mounts share one.
type fuseDevices struct{ own, submounts []uint64 }

func fuseOf(records []*record) *fuseDevices {
	var found fuseDevices
	add := func(devices *[]uint64, device uint64) {
		if !slices.Contains(*devices, device) {
			*devices = append(*devices, device)
		}
	}
	for _, r := range records {
		for _, s := range r.Submounts {
			add(&found.submounts, s.Device)
		}
		if r.Top.IsFUSE() {
			add(&found.own, r.Top.Device)
			for _, bind := range r.Binds {
				add(&found.own, bind.Device)
			}
		}
	}
	return &found
}

// staging describes the volume's staging path to package attribution. The caller holds the inventory's lock.
func (vol *tracked) staging() attribution.Staging {
	if len(vol.records) > 0 && vol.records[0].Kind == volume.Staging {
		return attribution.StagingOf(vol.id, &vol.records[0].Record)
	}
	return attribution.StagingOf(vol.id, nil)
}
