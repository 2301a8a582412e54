package recover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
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
