package hold

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// coverAgainAfter keeps a mount that cannot be replaced from being tried without pause.
const coverAgainAfter = 100 * time.Millisecond

// cover gives the host's paths placeholders, so that kubelet and the driver do not wait. The caller holds mu.
//
// It asks for the volume's lease before the death is made known. A repair would otherwise
// get it first, and leave the target paths as they are while it calls the driver.
func (h *Holder) cover(ctx context.Context, c *connection) {
	d := c.death
	if d.covering {
		return
	}
	again := d.unmark != nil
	d.covering = true
	h.working.Go(func() {
		if again {
			pace.Sleep(ctx, coverAgainAfter)
		}
		leased, lease, err := h.volumes.AcquireFree(ctx, c.volume.id)
		if err == nil {
			defer lease.Release() // which has the volume checked, and so leads here again if need be
			select {
			case <-d.decided:
				err = h.coverLeased(leased, c, lease)
			case <-leased.Done():
			}
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if d.covering = false; err != nil && c.death == d && ctx.Err() == nil && !errors.Is(err, registry.ErrPreempted) {
			h.letGo(c, Refusal{event.HoldFailed, fmt.Sprintf("giving the host's paths placeholders: %v", err)})
		}
	})
}

func (h *Holder) coverLeased(ctx context.Context, c *connection, lease *registry.Lease) error {
	// The view may lack a container that has just started, and has the pods' names only after a fault.
	if v, _ := h.volumes.Get(c.volume.id); v.Condition != volume.Unhealthy || !inContainer(v, c.device) {
		if err := lease.Rescan(); err != nil {
			return err
		}
		if _, err := lease.Refresh(ctx, registry.Report{}); err != nil {
			return err
		}
	}
	v, _ := h.volumes.Get(c.volume.id)
	table, err := mount.ReadTable(mount.OwnTable)
	if err != nil || !h.stillWanted(c, v, table) {
		return err
	}
	if err := h.opts.Begin(v); err != nil {
		return err
	}
	held := &swap.Held{Release: h.opts.Release}
	defer held.Close()
	labels := map[string]string{}
	for _, m := range v.Mounts {
		if !m.Abandoned() && lease.Take(m) {
			labels[mount.Resolve(m.Path)] = m.Label()
		}
	}
	for _, bind := range v.Binds {
		if bind.Container.ID == "" {
			labels[bind.Path] = "" // a label stands for the volume's root
		}
	}
	for _, s := range table.Visible() {
		if label, ours := labels[s.Path]; ours && s.Device == c.device {
			err = errors.Join(err, replaceWithPlaceholder(s.Entry, label, held))
		}
	}
	// Before Linux 6.5 a path has no mount for a moment. A check of a table that was read then would forget a bind's subPath.
	return errors.Join(err, lease.Rescan())
}

// stillWanted holds the wait against a view that is newer than the death.
func (h *Holder) stillWanted(c *connection, v volume.Volume, table mount.Table) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.death == nil || c.leaving {
		return false
	}
	c.volume.view = v
	c.layout.learn(v, c.device, table)
	c.layout.note(v, c.device)
	if objection := h.objection(v); objection.Cause != "" || len(c.layout.pods) == 0 {
		h.letGo(c, objection)
	}
	return !c.leaving
}

// replaceWithPlaceholder never mounts on top of the dead root, whose lock a call that waits may hold.
func replaceWithPlaceholder(old mount.Entry, label string, held *swap.Held) error {
	parent, err := mount.Open(filepath.Dir(old.Path))
	if err != nil {
		return ignoreGone(err)
	}
	defer parent.Close()
	top, err := mount.OpenBeneath(parent, filepath.Base(old.Path))
	if err != nil {
		return ignoreGone(err)
	}
	isDir, err := mount.Namespace{}.IsDir(top)
	if held.Keep(top); err != nil {
		return err
	}
	placeholder, err := mount.NewPlaceholder(label, isDir)
	if err != nil {
		return err
	}
	defer placeholder.Close()
	// A repair gives kubelet's bind of a subPath the options that it finds there.
	if err := mount.Restrict(placeholder, old.Options, mount.Shared); err != nil {
		return err
	}
	s := swap.Swap{Parent: parent, Name: filepath.Base(old.Path), Open: mount.OpenBeneath, OldID: old.ID, Fresh: placeholder, Label: label, Held: held}
	return ignoreGone(s.Do(mount.Namespace{}))
}

// ignoreGone is for a mount that kubelet, or propagation from a peer, has taken meanwhile.
func ignoreGone(err error) error {
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, swap.ErrChanged) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}
