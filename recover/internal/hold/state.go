package hold

import (
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/child"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// heldVolume is a FUSE volume whose driver has a hold. The Holder's lock guards it.
type heldVolume struct {
	id          volume.ID
	view        volume.Volume
	connections []*connection
	// unlock gives the driver's lock back. That is held while there is a connection.
	unlock func()
	// refusal is the latest, and said holds those that have been logged.
	refusal Refusal
	said    []said
}

type said struct {
	device uint64
	cause  event.Cause
}

// connection is the monitor's record of one. The Holder's lock guards it.
type connection struct {
	child.Report
	volume *heldVolume
	device uint64
	layout layout
	// taken is true once it has been Held, and leaving once the child has been told to let go.
	taken, leaving bool
	// death is nil while the daemon lives, and again once no mount of the volume is on the filesystem.
	death *death
	// offered is the last filesystem that the child was told to answer from, and predecessor the one before, which died.
	offered, predecessor uint64
}

// death is what the monitor has of a filesystem from its daemon's death until it has been replaced.
type death struct {
	// pin is a mount of it, which keeps its device number from going to another while that is marked as dead.
	pin *os.File
	// unmark is nil until it is marked. decided is closed then, or when it is let go without that.
	unmark  func()
	decided chan struct{}
	// covering is true while the host's paths are being given placeholders.
	covering bool
}

func (c *connection) unpin(release func([]*os.File)) {
	if d := c.death; d != nil {
		if c.death = nil; d.unmark != nil {
			d.unmark()
		} else {
			close(d.decided)
		}
		release([]*os.File{d.pin})
	}
}

// waits reports whether applications' calls are not being answered.
func (c *connection) waits() bool { return c.Phase >= server.Orphaned && c.Phase < server.Serving }

func (hv *heldVolume) on(device uint64) *connection {
	if i := slices.IndexFunc(hv.connections, func(c *connection) bool { return c.device == device }); i >= 0 {
		return hv.connections[i]
	}
	return nil
}

func (hv *heldVolume) refuse(device uint64, why Refusal, events event.Sink) {
	if why.Cause == "" {
		return
	}
	if hv.refusal = why; !slices.Contains(hv.said, said{device, why.Cause}) {
		hv.said = append(hv.said, said{device, why.Cause})
		events.Emit(event.VolumeNotHeld{Volume: hv.view.Subject(hv.view.Pods()), Cause: why.Cause, Detail: why.Detail})
	}
}

func isFUSE(m volume.Mount) bool { return mount.Entry{Type: m.Type}.IsFUSE() }

// allHeld reports whether every filesystem of the volume would outlive its daemon.
func (hv *heldVolume) allHeld() bool {
	return !slices.ContainsFunc(hv.view.Mounts, func(m volume.Mount) bool {
		c := hv.on(m.Device)
		return isFUSE(m) && m.Pod.State != volume.PodLeaving && (c == nil || c.Phase != server.Held || !c.taken || c.leaving)
	})
}

// Status returns the zero value for a volume that has no hold.
func (h *Holder) Status(id volume.ID) (status volume.Hold) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hv := h.held[id]
	switch {
	case hv == nil:
		return status
	case slices.ContainsFunc(hv.connections, (*connection).waits):
		status.State = volume.Waiting
	case hv.allHeld():
		status.State = volume.Held
	default:
		status.State, status.Cause, status.Detail = volume.NotHeld, hv.refusal.Cause, hv.refusal.Detail
	}
	for _, c := range hv.connections {
		if c.Phase == server.Serving {
			status.Serving++
		}
	}
	return status
}

// carries reports whether the file that a link in /proc leads to goes on working on its old mount.
// A lock there excludes nobody on the new one, so its holder does not count as carried on.
func (h *Holder) carries(id volume.ID, link string) bool {
	h.mu.Lock()
	hv := h.held[id]
	answers := hv != nil && slices.ContainsFunc(hv.connections, func(c *connection) bool { return c.Phase >= server.Waiting })
	h.mu.Unlock()
	if !answers {
		return false
	}
	node, device, ok := proc.FUSENodeAt(link)
	if !ok || proc.HasLock(link) {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	c := hv.on(device)
	return c != nil && c.Carries(node.ID)
}
