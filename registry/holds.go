package registry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Holds is what the inventory is told by whoever keeps the connections of dead FUSE daemons up.
// No probe can tell that such a filesystem is dead: it would wait, or be answered from memory.
type Holds struct {
	inventory *inventory

	mu      sync.Mutex
	carries func(volume.ID, string) bool // nil until Follow
	dead    map[uint64]bool
	// probes holds those under way, each with its filesystem.
	probes map[*context.CancelFunc]uint64
}

// Holds returns the inventory's one Holds.
func (v *Volumes) Holds() *Holds { return v.checker.observer.holds }

// Rescan reads the processes and the mount table, and leaves the volume to be checked at Refresh or Release.
// Unlike Refresh, it finds a container that started just before its FUSE daemon died.
func (l *Lease) Rescan() error {
	l.volumes.findContainers()
	l.refreshed = false
	return l.volumes.scanner.refresh()
}

// Follow must come before MarkDead. carries reports whether the file that a link in /proc leads to
// goes on working on a volume's old mount. Such a file does not count as OpenFiles.
func (h *Holds) Follow(carries func(id volume.ID, link string) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.carries = carries; h.dead == nil {
		h.dead, h.probes = map[uint64]bool{}, map[*context.CancelFunc]uint64{}
	}
}

// MarkDead has a filesystem read as Disconnected until unmark is called. Until then the caller
// must keep a mount of it, or its device number could go to a filesystem that works.
func (h *Holds) MarkDead(device uint64) (unmark func()) {
	h.set(device, true)
	return func() { h.set(device, false) }
}

func (h *Holds) set(device uint64, dead bool) {
	h.mu.Lock()
	if delete(h.dead, device); dead {
		h.dead[device] = true
		for cancel, on := range h.probes {
			if on == device {
				(*cancel)()
			}
		}
	}
	h.mu.Unlock()
	for _, vol := range h.inventory.onFUSE(func(d uint64) bool { return d == device }) {
		h.inventory.wake(vol)
	}
}

func (h *Holds) isDead(device uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.dead[device]
}

// carriedOf also passes over a file that has been closed since it was found, as by a call that had waited.
func (h *Holds) carriedOf(id volume.ID) func(proc.Reference) bool {
	return func(r proc.Reference) bool {
		h.mu.Lock()
		carries := h.carries
		h.mu.Unlock()
		return carries != nil && (carries(id, r.Link) || !r.Lasts())
	}
}

var errHeld = fmt.Errorf("the FUSE daemon has died, and its connection is held: %w", unix.ENOTCONN)

// probe is Prober.Probe, cut short by MarkDead.
func (h *Holds) probe(ctx context.Context, prober *watcher.Prober, target watcher.Target, hooks watcher.Hooks) watcher.Result {
	disconnected := watcher.Result{Reason: event.Disconnected, Err: errHeld, Began: time.Now()}
	h.mu.Lock()
	if h.carries == nil {
		h.mu.Unlock()
		return prober.Probe(ctx, target, hooks)
	} else if h.dead[target.Device] {
		if h.mu.Unlock(); hooks.Released != nil {
			hooks.Released()
		}
		return disconnected
	}
	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	h.probes[&cancel] = target.Device
	h.mu.Unlock()

	result := prober.Probe(limited, target, hooks)
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.probes, &cancel); limited.Err() != nil && ctx.Err() == nil {
		return disconnected
	}
	return result
}
