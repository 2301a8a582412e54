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
	late    lateResults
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
	return &inventory{wake: wake, volumes: map[volume.ID]*tracked{}, records: map[string]*record{}, byPod: map[string][]*record{}}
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
	inv.records[r.Resolved] = r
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
	var asked uint64 // most of a volume's mounts share a device
	var answer bool
	ask := func(device uint64) bool {
		if device != asked {
			asked, answer = device, concerns(device)
		}
		return answer
	}
	for _, vol := range inv.volumes {
		if slices.ContainsFunc(vol.records, func(r *record) bool {
			if slices.ContainsFunc(r.Submounts, func(s observed.Submount) bool { return ask(s.Device) }) {
				vol.changed = true // so that all of them are probed
				return true
			}
			return r.Top.IsFUSE() && (ask(r.Top.Device) || slices.ContainsFunc(r.Binds, func(b volume.Bind) bool { return ask(b.Device) }))
		}) {
			found = append(found, vol)
		}
	}
	return found
}

// staging describes the volume's staging path to package attribution. The caller holds the inventory's lock.
func (vol *tracked) staging() attribution.Staging {
	if len(vol.records) > 0 && vol.records[0].Kind == volume.Staging {
		return attribution.StagingOf(vol.id, &vol.records[0].Record)
	}
	return attribution.StagingOf(vol.id, nil)
}
