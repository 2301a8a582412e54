package hold

import (
	"context"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// stepTimeout is how long a repair waits for the child. After that both go on by themselves.
const stepTimeout = 2 * time.Second

// Prepare is for a repair to call before it gives containers a new mount. It has the files that
// are open on dead connections compared first. fit reports whether a path's mount has answered.
func (h *Holder) Prepare(ctx context.Context, id volume.ID, fit func(path string) bool) {
	h.step(ctx, id, server.Waiting, func(c *connection) bool {
		h.offer(c, func(m volume.Mount) (uint64, bool) {
			if !fit(m.Path) {
				return 0, false
			}
			top, mounted := mount.TopAt(m.Path)
			return top.Device, mounted
		})
		return c.offered != 0 && c.offered != c.predecessor
	})
}

// Resume is for a repair to call once it has replaced binds. The calls that wait then go on, if no container is left.
func (h *Holder) Resume(ctx context.Context, id volume.ID, replaced []volume.Bind) {
	h.step(ctx, id, server.Prepared, func(c *connection) bool { return h.resume(c, replaced) })
}

// step calls begin for each of a volume's connections in a phase, and waits for those for which it reports true to leave that phase.
func (h *Holder) step(ctx context.Context, id volume.ID, from server.Phase, begin func(*connection) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hv := h.held[id]
	if hv == nil {
		return
	}
	if v, found := h.volumes.Get(id); found {
		hv.view = v
	}
	begun := slices.DeleteFunc(slices.Clone(hv.connections), func(c *connection) bool {
		return c.Phase != from || c.leaving || (c.death != nil && !c.layout.note(hv.view, c.device)) || !begin(c)
	})
	ctx, cancel := awake.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for ctx.Err() == nil && slices.ContainsFunc(begun, func(c *connection) bool { return c.Phase == from }) {
		changed := h.changed
		h.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-changed:
		}
		h.mu.Lock()
	}
}
