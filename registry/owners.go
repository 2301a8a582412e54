package registry

import (
	"maps"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// owners follows which volume each of the host's filesystems belongs to.
type owners struct {
	byPath map[string]use
	// counts has, for each filesystem, the number of its mounts that are each volume's. The zero ID stands for none.
	counts map[uint64]map[volume.ID]int
	// known is what current last returned, and changed holds the filesystems that it may be wrong about.
	known   map[uint64]volume.ID
	changed []uint64
}

// use is a visible mount.
type use struct {
	device uint64
	volume volume.ID
}

func newOwners() owners {
	return owners{byPath: map[string]use{}, counts: map[uint64]map[volume.ID]int{}, known: map[uint64]volume.ID{}}
}

// note takes in what a path now leads to.
func (o *owners) note(path string, device uint64, id volume.ID, mounted bool) {
	if was, found := o.byPath[path]; found {
		delete(o.byPath, path)
		o.count(was, -1)
	}
	if mounted {
		o.byPath[path] = use{device, id}
		o.count(use{device, id}, 1)
	}
}

func (o *owners) count(u use, more int) {
	if o.counts[u.device] == nil {
		o.counts[u.device] = map[volume.ID]int{}
	}
	users := o.counts[u.device]
	if users[u.volume] += more; users[u.volume] == 0 {
		delete(users, u.volume)
	}
	o.changed = append(o.changed, u.device)
}

// current returns the owners as in tableFacts. The map is never changed afterwards.
func (o *owners) current() map[uint64]volume.ID {
	if len(o.changed) > 0 {
		o.known = maps.Clone(o.known)
	}
	for _, device := range o.changed {
		switch users := o.counts[device]; len(users) {
		case 0:
			delete(o.counts, device)
			delete(o.known, device)
		case 1:
			for id := range users {
				o.known[device] = id
			}
		default:
			o.known[device] = volume.ID{}
		}
	}
	o.changed = nil
	return o.known
}
