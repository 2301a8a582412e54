package hold

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/child"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// reconcile does what is due for one volume. It waits for no daemon. The caller holds mu.
func (h *Holder) reconcile(ctx context.Context, id volume.ID, why reason, node *tables) {
	h.inbox.unsettle(id)
	v, found := h.volumes.Get(id)
	hv := h.held[id]
	if !found || h.inbox.limit(id.Driver) == 0 || !slices.ContainsFunc(v.Mounts, isFUSE) {
		if hv != nil {
			h.forget(hv)
		}
		return
	}
	if hv == nil {
		hv = &heldVolume{id: id}
		h.held[id] = hv
	}
	hv.view = v
	objection := h.objection(v)
	for _, c := range hv.connections {
		if !c.leaving {
			h.advance(ctx, c, objection, node)
		}
	}
	if why == checked && v.Condition != volume.Unknown {
		for _, m := range v.Mounts {
			if isFUSE(m) && works(m) && m.Pod.State != volume.PodLeaving && !m.Unmounting && hv.on(m.Device) == nil {
				hv.refuse(m.Device, h.take(hv, m, objection, node), h.opts.Events)
			}
		}
	}
	if hv.allHeld() {
		hv.refusal, hv.said = Refusal{}, nil
		if v.Condition == volume.Healthy && !slices.ContainsFunc(hv.connections, func(c *connection) bool { return c.death != nil || c.waits() }) {
			h.inbox.settle(v)
		}
	}
}

// works reports whether a path has a mount whose root is not known to fail.
func works(m volume.Mount) bool {
	return m.Layers > 0 && (!m.Faulty() || m.Reason == event.ProbeFileFailed || m.Reason == event.SubmountFailed || m.Reason == event.Slow)
}

func (h *Holder) objection(v volume.Volume) Refusal {
	if objection := h.opts.Objection(v); objection.Cause != "" {
		return objection
	}
	for _, m := range v.Mounts {
		if m.Pod.OutOfReach != "" {
			return Refusal{m.Pod.OutOfReach, fmt.Sprintf("the containers of pod %s cannot be given a new mount", v.PodName(m.Pod.UID))}
		} else if m.Linked {
			return Refusal{event.TargetIsLink, m.Path + " is a link to a mount elsewhere"}
		}
	}
	return Refusal{}
}

func (h *Holder) take(hv *heldVolume, m volume.Mount, objection Refusal, node *tables) Refusal {
	if objection.Cause != "" || time.Since(h.failed) < restartAfter {
		return objection
	}
	c := &connection{volume: hv, device: m.Device}
	if !c.layout.learn(hv.view, m.Device, node.of(0)) { // the view is behind, and another follows
		return Refusal{}
	} else if elsewhere := node.elsewhere(hv.view, m.Device, &c.layout, 0, 1); elsewhere.Cause != "" {
		return elsewhere
	}
	if h.process == nil {
		if err := h.startProcess(); err != nil {
			return Refusal{event.HoldFailed, err.Error()}
		}
	}
	if len(hv.connections) == 0 {
		unlock, refusal := h.opts.Lock(hv.id.Driver)
		if refusal.Cause != "" {
			return refusal
		}
		hv.unlock = unlock
	}
	h.lastID++
	c.ID = h.lastID
	h.byID[c.ID], hv.connections = c, append(hv.connections, c)
	h.process.Send(child.Command{Op: child.Take, ID: c.ID, Path: m.Path, Filesystem: server.Filesystem{Device: c.device, Owner: c.layout.owner}})
	return Refusal{}
}

// advance takes a connection's next step.
func (h *Holder) advance(ctx context.Context, c *connection, objection Refusal, node *tables) {
	v := c.volume.view
	// A connection that is answered needs no repair, and so yields only to the operator.
	if objection.Cause != "" && (c.Phase != server.Serving || objection.Cause == event.Paused || objection.Cause == event.ReportOnly) {
		h.letGo(c, objection)
		return
	}
	if pod := leavingPod(v, c); pod != "" && c.waits() {
		h.letGo(c, Refusal{event.PodTerminating, fmt.Sprintf("pod %s is going away, and must not wait", v.PodName(pod))})
		return
	}
	switch c.Phase {
	case server.Taking:
	case server.Held:
		h.keep(c, node)
	case server.Orphaned:
		if c.death == nil {
			h.beginWait(ctx, c, node)
		}
	default:
		if c.death != nil {
			h.followDeath(ctx, c)
		}
		if !c.leaving {
			h.offer(c, func(m volume.Mount) (uint64, bool) { return m.Device, works(m) })
			h.resume(c, nil)
		}
	}
}

// followDeath has the filesystem read as dead for as long as the volume has a mount of it.
func (h *Holder) followDeath(ctx context.Context, c *connection) {
	v, d := c.volume.view, c.death
	if d.unmark == nil {
		d.unmark = h.volumes.Holds().MarkDead(c.device)
		close(d.decided)
	}
	switch {
	case !d.covering && !c.layout.note(v, c.device):
		h.letGo(c, Refusal{event.HoldFailed, "a container has the filesystem through a path that was not seen mounted"})
	case onHost(v, c.device): // a repair that failed has put it back
		h.cover(ctx, c)
	case c.Phase == server.Serving && !inContainer(v, c.device):
		c.unpin(h.opts.Release)
	}
}

// keep looks after a connection whose daemon lives.
func (h *Holder) keep(c *connection, node *tables) {
	v := c.volume.view
	if !c.taken { // the driver may have a mount of its own
		if elsewhere := node.elsewhere(v, c.device, &c.layout, c.Daemon); elsewhere.Cause != "" {
			h.letGo(c, elsewhere)
			return
		}
		c.taken = true
	}
	if !c.Exact && slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.Device == c.device && m.Reason == event.Unresponsive }) {
		h.letGo(c, Refusal{event.NoConnection, proc.Describe(c.Daemon) + " does not answer, and this kernel does not show whether it still has the connection"})
	}
}

// leavingPod returns a pod that is going away while a container of it may be waiting.
func leavingPod(v volume.Volume, c *connection) string {
	for _, bind := range v.Binds {
		target, _ := v.MountAt(bind.Target)
		waits := bind.Device == c.device || slices.Contains(c.layout.pods, bind.Pod)
		if bind.Container.ID != "" && waits && target.Pod.State == volume.PodLeaving {
			return bind.Pod
		}
	}
	return ""
}

func inContainer(v volume.Volume, device uint64) bool {
	return slices.ContainsFunc(v.Binds, func(b volume.Bind) bool { return b.Container.ID != "" && b.Device == device })
}

func onHost(v volume.Volume, device uint64) bool {
	return slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.Layers > 0 && m.Device == device }) ||
		slices.ContainsFunc(v.Binds, func(b volume.Bind) bool { return b.Container.ID == "" && b.Device == device })
}

// beginWait decides what becomes of a dead daemon's connection.
func (h *Holder) beginWait(ctx context.Context, c *connection, node *tables) {
	v := c.volume.view
	var pods []string
	for _, m := range v.Mounts {
		if m.Kind == volume.Target && m.Pod.State != volume.PodLeaving && m.Pod.UID != "" {
			pods = append(pods, m.Pod.UID)
		}
	}
	if len(pods) == 0 { // it has ended because it is no longer needed
		h.letGo(c, Refusal{})
		return
	}
	c.layout.learn(v, c.device, node.of(0))
	if elsewhere := node.elsewhere(v, c.device, &c.layout, 0, 1); elsewhere.Cause != "" {
		h.letGo(c, elsewhere)
		return
	}
	c.layout.note(v, c.device)
	pin, base := c.layout.pin(v, c.device, node.of(0))
	if pin == nil && len(c.layout.pods) == 0 {
		h.letGo(c, Refusal{})
		return
	} else if pin == nil {
		h.letGo(c, Refusal{event.HoldFailed, "the daemon has unmounted its filesystem, and no container has all of it"})
		return
	}
	c.death = &death{pin: pin, decided: make(chan struct{})}
	h.cover(ctx, c)
	h.process.Send(child.Command{Op: child.Wait, ID: c.ID, Root: int(pin.Fd()), Filesystem: server.Filesystem{
		Device: c.device, Owner: c.layout.owner, Base: base, ReadOnly: c.layout.readOnly(), Paths: c.layout.hostPaths(v), Pods: pods,
		Layout: c.layout.Layout, Usage: v.Usage, Limit: h.inbox.limit(v.ID.Driver),
	}})
}

// offer tells the child of a new mount, if there is one. mounted returns the filesystem at a path, and whether it works.
func (h *Holder) offer(c *connection, mounted func(volume.Mount) (uint64, bool)) {
	for _, m := range c.volume.view.Mounts {
		if !c.layout.isRoot(m.Path) {
			continue
		}
		device, ok := mounted(m)
		if other := c.volume.on(device); !ok || (other != nil && other.Phase >= server.Orphaned) {
			continue
		}
		if c.offered = device; device != c.Successor { // also again, since a mount that had gone can leave its number to the next
			h.process.Send(child.Command{Op: child.Prepare, ID: c.ID, Path: m.Path, Successor: device, Filesystem: server.Filesystem{Layout: c.layout.Layout}})
		}
		return
	}
}

// resume has the child answer once no container has a dead mount, and reports whether it was told to.
func (h *Holder) resume(c *connection, replaced []volume.Bind) bool {
	if c.Phase != server.Prepared || c.leaving || slices.ContainsFunc(c.volume.view.Binds, func(b volume.Bind) bool {
		done := slices.ContainsFunc(replaced, func(was volume.Bind) bool { return was.Same(b) && was.Device == b.Device })
		return b.Container.ID != "" && (b.Device == c.device || b.Device == c.predecessor) && !done
	}) {
		return false
	}
	h.process.Send(child.Command{Op: child.Resume, ID: c.ID})
	return true
}
