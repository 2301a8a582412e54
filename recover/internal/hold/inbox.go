package hold

import (
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// reason is why a volume is looked at.
type reason int

const (
	other reason = iota
	// checked says that its view is new. Only that is a reason to take a connection, or a failure would be repeated at once.
	checked
)

// inbox holds the volumes to look at. Its lock is never held for long, so anything may add to it.
type inbox struct {
	wanted pace.Signal

	mu     sync.Mutex
	limits map[string]time.Duration
	due    map[volume.ID]reason
	// settled has the volumes with nothing left to do, each with the first mount of the view in which that was found.
	settled map[volume.ID]*volume.Mount
}

func (b *inbox) setLimits(limits map[string]time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limits = limits
}

func (b *inbox) limit(driver string) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limits[driver]
}

// add ignores a volume whose driver has no hold.
func (b *inbox) add(id volume.ID, why reason) {
	if b.limit(id.Driver) > 0 {
		b.put(id, why)
	}
}

// notice passes over the poll of a settled volume. Only a whole check makes a new list of mounts.
func (b *inbox) notice(v volume.Volume) {
	b.mu.Lock()
	same := len(v.Mounts) > 0 && b.settled[v.ID] == &v.Mounts[0] && !v.Gone
	b.mu.Unlock()
	if !same {
		b.add(v.ID, checked)
	}
}

func (b *inbox) settle(v volume.Volume) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.settled == nil {
		b.settled = map[volume.ID]*volume.Mount{}
	}
	b.settled[v.ID] = &v.Mounts[0]
}

func (b *inbox) unsettle(id volume.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.settled, id)
}

// force is for a volume whose driver may have lost its hold.
func (b *inbox) force(id volume.ID) { b.put(id, other) }

func (b *inbox) put(id volume.ID, why reason) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.due == nil {
		b.due = map[volume.ID]reason{}
	}
	b.due[id] = max(b.due[id], why)
	b.wanted.Send()
}

func (b *inbox) take() map[volume.ID]reason {
	b.mu.Lock()
	defer b.mu.Unlock()
	due := b.due
	b.due = nil
	return due
}
