package recover

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
)

// unstack leaves one mount at each path where our calls have piled up several.
func (a *attempt) unstack(ctx context.Context) error {
	flattened := false
	for _, m := range a.volume.Mounts {
		late := slices.IndexFunc(a.journal.Doubts, func(d doubt) bool { return d.Path == m.Path })
		if m.Layers < 2 || (late < 0 && !slices.Contains(a.remounted, m.Path)) || m.Pod.State == registry.PodLeaving {
			continue
		}
		keptTop, err := a.flatten(ctx, m)
		if err != nil {
			return err
		}
		if flattened = true; keptTop && late >= 0 {
			a.adopt(a.journal.Doubts[late].Server)
		}
	}
	if flattened {
		return a.look(ctx, a.lease.Verify)
	}
	return nil
}

// flatten keeps the lowest mount that works, which containers may already hold.
// If none does it keeps the bottom one, for the next attempt to replace.
func (a *attempt) flatten(ctx context.Context, m registry.Mount) (replacedBottom bool, err error) {
	a.held.hung = true // any layer may be
	table, err := mount.ReadTable(mount.OwnTable)
	if err != nil {
		return false, err
	}
	parent, err := mount.Open(filepath.Dir(m.Path))
	if err != nil {
		return false, err
	}
	defer parent.Close()
	// Read afresh: flattening a peer has popped this pile too.
	pile := table.Pile(mount.Resolve(m.Path))

	var best *os.File
	for i, layer := range pile {
		_, placeholder := layer.Placeholder()
		result := a.lease.Probe(ctx, watcher.Target{Path: m.Path, Device: layer.Device})
		works := !placeholder && result.Err == nil
		if err := context.Cause(ctx); err != nil {
			return false, err
		}
		if i == len(pile)-1 {
			dead := placeholder || result.Dead()
			if works || best == nil || (!dead && !a.mayReplaceLiving(ctx, layer.Device)) {
				return false, nil
			}
			break
		}
		clone, _ := mount.Clone(m.Path)
		if a.held.keep(clone); works && clone != nil {
			best = clone
		}
		if err := mount.Detach(m.Path); err != nil {
			return false, err
		}
	}
	if best == nil {
		return false, nil
	}
	swap := swap{parent: parent, name: filepath.Base(m.Path), fresh: best, label: m.Label(), held: &a.held}
	if _, err = swap.do(mount.Namespace{}); err != nil {
		return false, err
	}
	return true, best.Close() // attached, it would keep kubelet's unmount from succeeding
}

// mayReplaceLiving applies the rules for a hung mount afresh, since much may
// have changed while the call was on its way. It notes the mount as superseded.
func (a *attempt) mayReplaceLiving(ctx context.Context, device uint64) bool {
	if a.healer.opts.Policy().Paused || (!a.rule.AllowPendingWrites && checkNoWriters(ctx, []uint64{device}) != nil) {
		return false
	}
	a.journal.Superseded = append(slices.Clone(a.journal.Superseded), device)
	a.lease.Supersede(a.journal.Superseded)
	return a.saveJournal() == nil
}
