package remount

import (
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// NeedsRecovery reports whether a crash or a late mount has left something to be put right.
// The volume is the zero value if the inventory does not have it.
func NeedsRecovery(j *journal.Journal, v volume.Volume) bool {
	return j.Interrupted() || slices.ContainsFunc(j.Mounting, func(op journal.Uncertain) bool {
		m, _ := v.MountAt(op.Path)
		return (m.Stacked && m.Pod.State != volume.PodLeaving) || expired(op) || orphaned(op)
	})
}

// RecoverFromCrash mounts a placeholder wherever a crash has left nothing, and removes
// mounts that came after their pod had gone. The caller saves the journal.
func (h Host) RecoverFromCrash(v volume.Volume) error {
	var errs []error
	j := h.Journal
	for _, s := range j.Open {
		m := s.Mount()
		if known, found := v.MountAt(s.Path); found {
			m = known
		}
		if !m.Abandoned() && (h.Lease == nil || (!h.Lease.GivenUp(m) && h.Lease.Take(m))) {
			errs = append(errs, keepMounted(m, nil))
		}
		// Nobody saw the end of the call that was under way, whichever it was.
		j.AddMounting(journal.Uncertain{Site: s, At: time.Now(), Began: j.Began, Server: j.Trying, TimedOut: true})
	}
	j.Close()

	j.Mounting = slices.DeleteFunc(j.Mounting, func(op journal.Uncertain) bool {
		if !orphaned(op) {
			return expired(op)
		} else if h.Lease != nil && !h.Lease.Take(op.Mount()) {
			return false
		}
		_, err := h.detach(op.Mount())
		removeAbandoned(op.Mount())
		errs = append(errs, err)
		return err == nil
	})
	return errors.Join(errs...)
}
