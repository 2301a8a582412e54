package registry

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// judge turns a probe's result into the path's verdict. One that says nothing leaves the last in place.
func (l *look) judge(result watcher.Result, lateBy time.Duration) {
	health := healthOf(result)
	switch {
	case l.standIn:
		health = Health{Reason: event.NotMounted, Error: "what is mounted at " + l.path + " is not the volume"}
	case result.Err == nil:
		l.answered = true
		if !l.entry.ReadOnly() {
			l.writable = true
		} else if l.writable || mount.HasOption(l.entry.SuperOptions, "emergency_ro") {
			health = Health{Reason: event.ReadOnly, Error: "the filesystem has become read-only"}
		}
	case result.Reason == "":
		return
	case result.Reason == event.AccessDenied && !l.answered:
		l.verdict = verdict{known: true, refused: true}
		return
	case result.Reason == event.Unresponsive && result.Took < 2*lateBy && result.Took < lateBy+time.Minute:
		health = Health{Reason: event.Slow, Error: "the last answer took " + event.Duration(lateBy).String()}
	case result.Reason == event.Unresponsive && lateBy == 0 && l.verdict.Reason == event.Unresponsive:
		health.HungSince = l.verdict.HungSince // another bind's probe may have been the first to hang
	}
	if server := l.entry.Server(); server != "" && health.Faulty() {
		health.Error += " (" + describeServer(server) + ")"
	}
	if l.verdict.Reason == event.Stale && !health.Faulty() {
		l.replaced = true // an NFS remount keeps the device number
	}
	l.verdict = verdict{known: true, Health: health}
}

func healthOf(result watcher.Result) Health {
	if result.Reason == "" {
		return Health{}
	}
	health := Health{Reason: result.Reason, Error: result.Err.Error()}
	if result.Reason == event.Unresponsive {
		health.HungSince = result.Began
	}
	return health
}

// judge decides whether a bind is stale. One on another filesystem than its
// target path is left alone for as long as it works, unless a repair replaced that one.
func (s *sighting) judge(l *look, result watcher.Result, superseded []uint64) {
	differs := s.Device != l.entry.Device
	_, placeholder := s.entry.Placeholder()
	health := healthOf(result)
	switch {
	case !differs && (l.verdict.Faulty() || !s.entry.IsNFS()):
		s.Health = l.verdict.Health
	case s.Bare:
		s.Health = Health{Reason: event.StaleBind, Error: s.Path + " holds a directory of the node's disk"}
	case placeholder, differs && (s.Enclosed || slices.Contains(superseded, s.Device)):
		s.Health = Health{Reason: event.StaleBind, Error: s.Path + " holds the old mount"}
	case health.Faulty() && health.Reason != event.AccessDenied:
		s.Health = Health{Reason: event.StaleBind, Error: s.Path + " holds the old mount: " + health.Error, HungSince: health.HungSince}
	case result.Err == nil:
		s.Health = Health{}
	}
	if result.Err == nil || result.Reason != "" {
		s.Dead = result.Dead()
	}
	s.Dead = s.Dead || s.Bare || placeholder || (l.standIn && !differs)
	s.works = result.Err == nil && !s.Faulty()
}

// markLeftBehind faults a mount that works again although a repair has moved the
// volume's others to a new filesystem: two servers must not serve one volume.
func markLeftBehind(looks []*look, superseded []uint64) {
	old := func(l *look) bool { return slices.Contains(superseded, l.entry.Device) }
	if !slices.ContainsFunc(looks, func(l *look) bool { return l.mounted && !l.standIn && !old(l) }) {
		return
	}
	for _, l := range looks {
		if l.mounted && old(l) && !l.verdict.Faulty() {
			l.verdict = verdict{known: true, Health: Health{Reason: event.StaleBind, Error: l.path + " holds the old mount"}}
		}
	}
}
