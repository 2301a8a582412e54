package registry

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// A teardown that nobody announced can look like a fault for a moment: some
// drivers end the daemon before they unmount. Where neither a call nor a running
// container vouches for a mount, its fault is reported only if it lasts this long.
const (
	settleUnseen  = 250 * time.Millisecond // the pod's containers were never seen
	settleLeaving = 2 * time.Second        // they have stopped, or the mount is gone
)

// severity lists the reasons from the mildest to the worst.
var severity = []event.Reason{
	event.StaleBind, event.Slow, event.ReadOnly, event.AccessDenied, event.NotMounted,
	event.IOError, event.Unreachable, event.Unresponsive, event.Stale, event.Disconnected,
}

// conclude stores what a check found, and returns the volume and the events that are due.
func (v *Volumes) conclude(vol *tracked, looks []*look, measured measurement) (Volume, []event.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	looks = slices.DeleteFunc(looks, func(l *look) bool { return !v.commit(l) })

	was := vol.last
	now := Volume{ID: vol.id, Condition: was.Condition, Since: was.Since, Usage: was.Usage, ProbeTime: measured.took, StateError: vol.notes.unreadable}
	if measured.known {
		now.Usage = measured.usage
	}
	for _, l := range looks {
		now.Mounts = append(now.Mounts, l.describe(l.state))
		now.Binds = append(now.Binds, l.binds...)
	}
	if !slices.ContainsFunc(looks, func(l *look) bool { return l.verdict.Reason == event.Slow || l.verdict.Reason == event.Unresponsive }) {
		vol.lateBy = 0
	}

	var events []event.Event
	counted := counting(looks)
	health := worst(counted)
	switch {
	case health.Faulty() && (vol.outage != nil || v.settled(vol, counted)):
		now.Condition, now.Health = Unhealthy, health
		events = vol.openOutage(&now)
	case health.Faulty(): // too early to say
	case vol.outage != nil && len(counted) == 0:
		now.Condition = Unknown
		events = vol.abandonOutage()
	case vol.outage != nil && slices.ContainsFunc(counted, func(l *look) bool { return !l.verdict.known && l.entry.Type != "" }):
		now.Health, now.Outage = was.Health, was.Outage // only an answer ends an outage
	default:
		vol.suspected = time.Time{}
		now.Condition = Unknown
		if slices.ContainsFunc(looks, func(l *look) bool { return l.verdict.known && !l.verdict.refused && !l.verdict.Faulty() }) {
			now.Condition = Healthy
		}
		events = vol.closeOutage(now, counted, v.seesNode)
	}
	if now.Condition != was.Condition {
		now.Since = time.Now()
	}
	if len(vol.records) == 0 && v.volumes[vol.id] == vol {
		delete(v.volumes, vol.id)
		now.Gone = true
	}
	vol.last, vol.checked = now, time.Now()
	vol.noteQuiet(looks)
	return now, events
}

// commit copies a look's findings to its record, and reports whether the path is still in use.
func (v *Volumes) commit(l *look) bool {
	r := l.live
	if v.records[r.resolved] != r {
		return false
	}
	// The table or a call may have moved on meanwhile; another check then follows.
	current := r.mounted == l.mounted && r.entry.Device == l.entry.Device && r.expected == l.expected
	if l.gone && current && r.calls == 0 {
		v.drop(r)
		return false
	}
	l.binds = l.unread
	for _, s := range l.seen {
		l.binds = append(l.binds, s.settled())
	}
	r.binds, r.names = l.binds, l.names
	r.hadContainers = r.hadContainers || len(l.processes.Containers) > 0
	if current {
		r.verdict, r.answered, r.writable, r.replaced = l.verdict, l.answered, l.writable, r.replaced || l.replaced
	} else {
		l.verdict = r.verdict
	}
	return !r.leaving && (r.entry.Type != "" || r.expected)
}

// counting returns the looks that decide the volume's condition. A staging path
// with no pod harms nobody, and a pod on its way out counts only if no other is left.
func counting(looks []*look) []*look {
	isTarget := func(l *look) bool { return l.kind == Target }
	staying := slices.DeleteFunc(slices.Clone(looks), func(l *look) bool { return l.state == PodLeaving })
	switch {
	case slices.ContainsFunc(staying, isTarget):
		return staying
	case slices.ContainsFunc(looks, isTarget):
		return looks
	default:
		return nil
	}
}

// worst returns the gravest fault among the mounts and their binds.
func worst(looks []*look) (health Health) {
	consider := func(h Health) {
		if slices.Index(severity, h.Reason) > slices.Index(severity, health.Reason) {
			health = h
		}
	}
	for _, l := range looks {
		h := l.verdict.Health
		staged := looks[0].kind == Staging && looks[0].verdict.known && !looks[0].verdict.Faulty() && looks[0].entry.Type == l.entry.Type
		if staged && (h.Reason == event.Disconnected || h.Reason == event.Stale) {
			h = Health{Reason: event.StaleBind, Error: l.path + " holds the old mount: " + h.Error}
		}
		consider(h)
		for _, bind := range l.binds {
			if bind.Reason == event.StaleBind {
				consider(bind.Health)
			}
		}
	}
	return health
}

// settled reports whether a fault can no longer be a teardown, and if not has the volume checked when it can't.
func (v *Volumes) settled(vol *tracked, looks []*look) bool {
	wait := settleLeaving
	stagingAlone := !slices.ContainsFunc(looks, func(l *look) bool { return l.kind == Target && l.faulty() })
	for _, l := range looks {
		switch {
		case l.kind != Target || (!stagingAlone && !l.faulty()):
		case l.expected || len(l.processes.Containers) > 0:
			wait = 0
		case !l.hadContainers && l.state != PodLeaving && l.verdict.Reason != event.NotMounted:
			wait = min(wait, settleUnseen)
		}
	}
	if vol.suspected.IsZero() {
		vol.suspected = time.Now()
		v.containersChanged.Send() // one that has only just started would vouch
	}
	wait -= time.Since(vol.suspected)
	if wait <= 0 || v.running == nil {
		vol.suspected = time.Time{}
		return true
	}
	if vol.settling == nil {
		vol.settling = time.AfterFunc(wait, func() { v.wakeVolume(vol) })
	}
	vol.settling.Reset(wait)
	return false
}
