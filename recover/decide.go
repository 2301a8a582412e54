package recover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// situation is all that decide may know.
type situation struct {
	volume registry.Volume
	policy Policy
	// allowed is true if the operator asked for this volume to be repaired.
	allowed bool
	// selfMending is true if the driver has been found to mend the host itself.
	selfMending bool
	// resumed is true if an earlier attempt found the volume not to be block-backed.
	resumed   bool
	hangGrace time.Duration
	now       time.Time
}

// decision is what to do about a volume's condition.
type decision struct {
	// remount has the staging path first.
	remount []registry.Mount
	// rebind holds the binds that are stale, or will be after the remount.
	rebind []registry.Bind
	// skip says why some fault is left alone.
	skip *Skip
}

func (d decision) empty() bool { return len(d.remount) == 0 && len(d.rebind) == 0 }

// Skip is the error that says why a repair was not made.
type Skip struct {
	Cause  event.Cause
	Detail string
	// until is when the cause lapses by itself, if it does.
	until time.Time
}

func (s *Skip) Error() string { return string(s.Cause) + ": " + s.Detail }

func skipf(cause event.Cause, format string, args ...any) *Skip {
	return &Skip{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// decide is the whole policy of repair, as a pure function.
func decide(s situation) (d decision) {
	if s.volume.Condition != registry.Unhealthy {
		return d
	}
	if d.skip = s.veto(); d.skip != nil {
		return d
	}
	usable := map[string]registry.Mount{} // target paths that are well, or will be
	for _, m := range s.volume.Mounts {
		var skip *Skip
		switch {
		case m.Pod.State == registry.PodLeaving:
			if s.volume.HealthAt(m.Path).Faulty() {
				skip = skipf(event.PodTerminating, "pod %s is going away", m.Pod.UID)
			}
		case !m.Faulty():
			usable[m.Path] = m
		default:
			if skip = s.objection(m); skip == nil {
				d.remount, usable[m.Path] = append(d.remount, m), m
			}
		}
		if skip != nil && m.Kind == registry.Staging && s.mode() == Remount {
			return decision{skip: skip} // every target path comes from there
		}
		d.skip = cmp.Or(d.skip, skip)
	}
	if len(usable) == 1 && len(d.remount) == 1 && d.remount[0].Kind == registry.Staging {
		return decision{skip: cmp.Or(d.skip, skipf(event.PodTerminating, "no pod needs the volume"))}
	}
	for _, bind := range s.volume.Binds {
		target, ok := usable[bind.Target]
		if !ok || (bind.Reason != event.StaleBind && (!target.Faulty() || !bind.Faulty())) {
			continue
		}
		if skip := s.withinGrace(bind.Health); skip != nil {
			d.skip = cmp.Or(d.skip, skip)
			continue
		}
		d.rebind = append(d.rebind, bind)
	}
	// After the staging path come the pods whose containers wait for it.
	rank := func(m registry.Mount) int {
		switch {
		case m.Kind == registry.Staging:
			return 0
		case slices.ContainsFunc(d.rebind, func(b registry.Bind) bool { return b.Target == m.Path }):
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(d.remount, func(a, b registry.Mount) int { return rank(a) - rank(b) })
	return d
}

// veto says why nothing at all may be done to the volume.
func (s situation) veto() *Skip {
	switch {
	case !s.allowed:
		return skipf(event.ReportOnly, "driver %s is not named in --heal", s.volume.ID.Driver)
	case s.policy.Paused:
		return skipf(event.Paused, "repairs are paused")
	case s.volume.StateError != nil:
		return skipf(event.StateUnusable, "%v", s.volume.StateError)
	case slices.ContainsFunc(s.volume.Mounts, func(m registry.Mount) bool { return m.BlockBacked }):
		return skipf(event.BlockBacked, "the filesystem is on a block device, which staging again could format")
	case !s.resumed && !slices.ContainsFunc(s.volume.Mounts, func(m registry.Mount) bool { return m.Type != "" }):
		return skipf(event.BlockBacked, "the volume was never seen mounted, so it may be on a block device")
	}
	for _, m := range s.volume.Mounts {
		if m.Kind == registry.Staging || len(s.policy.Namespaces) == 0 || slices.Contains(s.policy.Namespaces, m.Pod.Namespace) {
			continue
		}
		if m.Pod.Namespace == "" {
			return skipf(event.NamespaceExcluded, "the namespace of pod %s is not known, and the configuration lists namespaces", m.Pod.UID)
		}
		return skipf(event.NamespaceExcluded, "namespace %s is not among those in the configuration", m.Pod.Namespace)
	}
	return nil
}

// objection says why a faulty mount may not be made again.
func (s situation) objection(m registry.Mount) *Skip {
	switch {
	case m.Reason == event.Slow, m.Reason == event.ReadOnly, m.Reason == event.AccessDenied:
		return skipf(event.NotRepairable, "a volume that is %s is alive, and a remount would not help it", m.Reason)
	case s.mode() == Containers:
		return skipf(event.LeftToDriver, "the driver mends the host itself; containers follow once it has")
	case serverLost(m): // a volume's mounts leave their server together, or the last could come back to it alone
		for _, other := range s.volume.Mounts {
			if other.Pod.State != registry.PodLeaving && other.HungSince.After(m.HungSince) {
				m.HungSince = other.HungSince
			}
		}
	}
	return s.withinGrace(m.Health)
}

func (s situation) withinGrace(h registry.Health) *Skip {
	if end := h.HungSince.Add(s.hangGrace); !h.HungSince.IsZero() && s.now.Before(end) {
		return &Skip{Cause: event.HangGrace, Detail: fmt.Sprintf("a hang is given %v to end by itself", s.hangGrace), until: end}
	}
	return nil
}

func (s situation) mode() Mode {
	if s.selfMending {
		return Containers
	}
	return cmp.Or(s.policy.modeFor(s.volume.ID.Driver), Remount)
}

// stalls reports whether an outage that lasts for this cause is a recovery that
// has stalled, rather than one that nobody asked for.
func stalls(cause event.Cause) bool {
	return !slices.Contains([]event.Cause{
		"", event.ReportOnly, event.Paused, event.NamespaceExcluded, event.OtherHealer,
		event.NotRepairable, event.BlockBacked, event.PodTerminating, event.HangGrace,
	}, cause)
}

// serverLost reports whether the mount's trouble is that its server does not answer.
func serverLost(m registry.Mount) bool {
	return m.Reason == event.Unresponsive || m.Reason == event.Unreachable
}

// mayHoldWrites reports whether the mount is alive enough to have data that has not reached its server.
func mayHoldWrites(m registry.Mount) bool {
	return serverLost(m) || m.Reason == event.IOError || m.Reason == event.StaleBind
}
