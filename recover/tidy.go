package recover

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// untidy reports whether an earlier attempt has left something to be put right.
// The volume is the zero value if the inventory does not have it.
func (j *job) untidy(volume registry.Volume) bool {
	if j.journal.interrupted() || (j.journal.Repairing && volume.Condition != registry.Unhealthy) {
		return true
	}
	if volume.Mounts == nil && j.journal.InUse != (server{}) {
		return true
	}
	return slices.ContainsFunc(j.journal.Doubts, func(d doubt) bool {
		m, _ := volume.MountAt(d.Path)
		return (m.Layers > 1 && m.Pod.State != registry.PodLeaving) || time.Since(d.At) > doubtLife || d.orphaned()
	})
}

// orphaned reports whether the mount landed after kubelet had finished with the path.
func (d doubt) orphaned() bool { return d.mount().Abandoned() && d.mounted() }

func (s site) mounted() bool {
	point, _ := mount.Stat(s.Path)
	return point.Mounted
}

// tidy finishes what a crash interrupted, and deals with mounts that landed late.
func (a *attempt) tidy(ctx context.Context) error {
	if err := a.tidyPaths(); err != nil {
		return err
	}
	// A mount that landed late is judged before the check can close the outage.
	if err := a.unstack(ctx); err != nil {
		return err
	}
	if err := a.look(ctx, a.lease.Verify); err != nil {
		return err
	}
	if err := a.unstack(ctx); err != nil {
		return err
	}
	return a.saveJournal()
}

// tidyWithoutVolume is tidy for a volume that is not in the inventory: it has
// left, or a crash left it with no mount at all.
func (a *attempt) tidyWithoutVolume() error {
	if a.dryRun {
		return registry.ErrNoVolume
	}
	defer a.held.release(a.healer.opts.Release)
	if err := a.tidyPaths(); err != nil {
		return err
	}
	if slices.ContainsFunc(a.journal.Sites, site.mounted) {
		a.healer.volumes.Refresh()
	} else {
		a.journal = journal{Doubts: a.journal.Doubts}
	}
	return errors.Join(a.saveJournal(), registry.ErrNoVolume)
}

func (a *attempt) tidyPaths() error {
	var errs []error
	for _, s := range a.journal.Open {
		m := s.mount()
		if known, found := a.volume.MountAt(s.Path); found {
			m = known
		}
		if !m.Abandoned() && (a.lease == nil || !a.lease.GivenUp(m)) {
			errs = append(errs, cover(m, nil))
		}
		// Nobody saw the end of the call that was under way, whichever it was.
		a.journal.addDoubt(doubt{site: s, At: time.Now(), Server: a.journal.Trying, TimedOut: true})
	}
	if len(a.journal.Open) > 0 && a.journal.Trying != a.journal.InUse {
		a.adoptIfMoved()
	}
	a.journal.Open, a.journal.Trying = nil, server{}

	a.journal.Doubts = slices.DeleteFunc(a.journal.Doubts, func(d doubt) bool {
		if !d.orphaned() {
			return time.Since(d.At) > doubtLife
		}
		a.held.hung = true // nothing is known of it
		_, err := a.uncover(d.mount())
		removeAbandoned(d.mount())
		errs = append(errs, err)
		return err == nil
	})
	return errors.Join(errs...)
}

// adoptIfMoved finds out whether a failover that a crash cut short had taken place.
func (a *attempt) adoptIfMoved() {
	if a.lease != nil && slices.ContainsFunc(a.volume.Mounts, func(m registry.Mount) bool {
		return m.Layers > 0 && !m.Faulty() && !slices.Contains(a.journal.Superseded, m.Device)
	}) {
		a.adopt(a.journal.Trying)
	}
}

// forgetIfReplaced drops the server in use if the volume has left the node and
// come back unobserved, since kubelet then mounted it from the original.
func (a *attempt) forgetIfReplaced() {
	same := func(m registry.Mount) bool {
		return m.Kind == registry.Target && slices.Contains(a.journal.Sites, siteOf(m))
	}
	if len(a.volume.Mounts) > 0 && !slices.ContainsFunc(a.volume.Mounts, same) {
		a.journal.InUse, a.journal.Failed, a.journal.Original = server{}, nil, ""
	}
}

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
	resolved, err := os.Readlink(mount.Namespace{}.PathOf(parent))
	if err != nil {
		return false, err
	}
	// Read afresh: flattening a peer has popped this pile too.
	pile := table.Pile(filepath.Join(resolved, filepath.Base(m.Path)))

	var best *os.File
	for i, layer := range pile {
		_, placeholder := layer.Placeholder()
		result := a.lease.Probe(ctx, watcher.Target{Path: m.Path, Device: layer.Device})
		works := !placeholder && result.Err == nil
		if err := context.Cause(ctx); err != nil {
			return false, err
		}
		if i == len(pile)-1 {
			dead := placeholder || result.Reason == event.Disconnected || result.Reason == event.Stale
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
