package remount

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// RemoveStacked leaves one call's mounts at each path where an uncertain operation has added its
// own. What a call that was answered has piled up by itself stays as it is.
//
// mayReplace says whether a mount that does not answer, and may yet write, can be given up.
// It returns the paths where a late mount has taken the place of the old, with the server that this came from.
func (h Host) RemoveStacked(ctx context.Context, v volume.Volume, mayReplace func(device uint64) bool) (adopted []journal.Placement, err error) {
	for _, m := range v.Mounts { // the staging path first
		i := slices.IndexFunc(h.Journal.Mounting, func(op journal.Uncertain) bool { return op.Path == m.Path })
		if i < 0 || !h.Lease.Wanted(m) {
			continue
		}
		// Read afresh: removing a peer's mounts has removed some of these too.
		table, err := mount.ReadTable(mount.OwnTable)
		if err != nil {
			return adopted, err
		}
		groups := mount.Groups(table.Pile(mount.Resolve(m.Path)))
		if len(groups) < 2 {
			continue
		}
		h.Journal.Arrived(m.Path)
		server := h.Journal.Mounting[i].Server
		if replaced, err := h.keepOne(ctx, m, groups, mayReplace); err != nil {
			return adopted, err
		} else if replaced {
			adopted = append(adopted, journal.Placement{Site: journal.SiteOf(m), Server: server})
		}
	}
	return adopted, nil
}

// keepOne keeps the lowest group that works, which containers may already hold.
// If none does it keeps the bottom one, for the next attempt to replace.
func (h Host) keepOne(ctx context.Context, m volume.Mount, groups [][]mount.Entry, mayReplace func(uint64) bool) (replacedBottom bool, err error) {
	var best *os.File
	var kept mount.Entry
	for i, group := range groups {
		top := group[0]
		_, placeholder := top.Placeholder()
		result := h.Lease.Probe(ctx, watcher.Target{Path: m.Path, Device: top.Device})
		works := !placeholder && result.Err == nil
		if err := context.Cause(ctx); err != nil {
			return false, err
		}
		if i == len(groups)-1 {
			dead := placeholder || result.Dead()
			if works || best == nil || (!dead && !mayReplace(top.Device)) {
				kept, best = top, nil
				break
			}
			if group = group[1:]; !dead { // the swap takes the last
				h.Journal.Supersede(top.Device)
				if err := h.Journal.Save(); err != nil {
					return false, err
				}
			}
		}
		for layer := range group {
			clone, _ := mount.Clone(m.Path)
			if h.Held.Keep(clone); works && layer == 0 && clone != nil {
				best, kept = clone, top
			}
			if err := mount.Detach(m.Path); err != nil {
				return false, err
			}
		}
	}
	for _, group := range groups[:len(groups)-1] { // a container may have bound one meanwhile
		if device := group[0].Device; device != kept.Device && m.StagedAt == "" { // a bind's filesystem is the staging path's affair
			h.Journal.Supersede(device)
		}
	}
	if best == nil {
		return false, nil
	}
	h.Journal.Reinstate(kept.Device)
	parent, err := mount.Open(filepath.Dir(m.Path))
	if err != nil {
		return false, err
	}
	defer parent.Close()
	s := swap.Swap{Parent: parent, Name: filepath.Base(m.Path), Open: mount.OpenBeneath, Fresh: best, Label: m.Label(), Held: h.Held}
	if err := s.Do(mount.Namespace{}); err != nil {
		return false, err
	}
	return true, best.Close() // attached, it would keep kubelet's unmount from succeeding
}
