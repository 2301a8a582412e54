package recover

import (
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/recover/internal/hold"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (h *Healer) newHolder() *hold.Holder {
	return hold.New(h.volumes, hold.Options{
		Objection: func(v volume.Volume) hold.Refusal {
			s := situation{volume: v, policy: h.opts.Policy(), allowed: h.opts.Heals(v.ID.Driver)}
			return refusalOf(s.holdObjection(h.progress(v.ID)))
		},
		Lock: func(driver string) (func(), hold.Refusal) {
			unlock, err := h.locks.acquire(driver)
			if skip, ok := errors.AsType[*Skip](err); ok || err == nil {
				return unlock, refusalOf(skip)
			}
			return nil, hold.Refusal{Cause: event.StateUnusable, Detail: err.Error()}
		},
		Begin: h.journalHold, Release: h.opts.Release, Events: h.opts.Events,
	})
}

// journalHold uses a File of its own, since the job may have its one while it waits for the lease.
func (h *Healer) journalHold(v volume.Volume) error {
	h.mu.Lock()
	filing := &h.jobFor(v.ID).filing
	h.mu.Unlock()
	filing.Lock()
	defer filing.Unlock()
	file := journal.NewFile(v.ID, h.opts.StateDir, h.opts.Events)
	if err := file.Load(); err != nil {
		return err
	}
	updateServers(&file.Journal, v)
	file.Sites, file.Repairing = journal.SitesOf(v.Mounts), true
	err := file.Save()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobFor(v.ID).outdated.Store(true)
	return err
}

func refusalOf(skip *Skip) hold.Refusal {
	if skip == nil {
		return hold.Refusal{}
	}
	return hold.Refusal{Cause: skip.Cause, Detail: skip.Detail}
}

// holdLimits leaves out the drivers that have none.
func (p Policy) holdLimits() map[string]time.Duration {
	limits := map[string]time.Duration{}
	for name, driver := range p.Drivers {
		if driver.Hold > 0 {
			limits[name] = time.Duration(driver.Hold)
		}
	}
	return limits
}

// holdObjection says why applications must not be kept waiting for a repair of the volume.
func (s situation) holdObjection(p Progress) *Skip {
	unhealthy := s.volume.Condition == volume.Unhealthy
	if !unhealthy { // the pods' namespaces are looked up at the first fault
		s.policy.Namespaces = nil
	}
	if skip := s.veto(); skip != nil {
		return skip
	}
	if s.mode() == Containers {
		return skipf(event.LeftToDriver, "the driver repairs the host itself, and would wait at its own mounts")
	}
	passing := []event.Cause{
		event.AttemptsFail, event.MountPending, event.HangGrace, event.DaemonHung, event.NotRepairable, event.PodTerminating, event.Paused,
		event.DriverAway, event.InProgress, event.Queued, event.Flapping, event.Unverified,
	}
	if unhealthy && p.Outage == s.volume.Outage && !slices.Contains(passing, p.Cause) {
		return &Skip{Cause: p.Cause, Detail: p.Detail}
	}
	return nil
}
