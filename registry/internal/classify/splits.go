package classify

import (
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func holdsOld(path, detail string) volume.Health {
	return volume.Health{Reason: event.StaleBind, Error: path + " holds the old mount" + detail}
}

// splits faults a path that works, on another filesystem than the rest of its volume.
// Two daemons or servers do not share their locks or their caches.
func splits(paths []*observed.Path, superseded []uint64) {
	genuine := func(p *observed.Path) bool { return p.Mounted && !p.Missing && !p.Substitute }
	var staging *observed.Path
	if len(paths) > 0 && paths[0].Kind == volume.Staging && genuine(paths[0]) {
		staging = paths[0]
		for _, p := range paths[1:] {
			if at, below := mount.Below(staging.Top.Subtree(), p.Top.Subtree()); below && genuine(p) && p.Top.Device == staging.Top.Device {
				p.StagedAt = at
			}
		}
	}
	// Some drivers stage one thing and publish another. One target path that was a bind shows that this one does not.
	binds := staging != nil && staging.Status.Works() && slices.ContainsFunc(paths, func(p *observed.Path) bool { return p.StagedAt != "" })
	old := func(p *observed.Path) bool { return slices.Contains(superseded, p.Top.Device) }
	dead := func(p *observed.Path) bool { return watcher.Result{Reason: p.Status.Reason}.Dead() }
	movedOn := slices.ContainsFunc(paths, func(p *observed.Path) bool { return genuine(p) && !old(p) && !dead(p) })
	for _, p := range paths {
		switch {
		case !genuine(p) || p.Status.Faulty():
		case movedOn && old(p):
			p.Status = faulty(holdsOld(p.Path, ""))
		case binds && p.Top.Type == staging.Top.Type && p.Top.Device != staging.Top.Device:
			p.Status = faulty(holdsOld(p.Path, ": the volume is staged on another filesystem"))
		}
	}
}

// bind says whether a bind is stale. One on another filesystem than its target path is, even if it works,
// unless it may be a look-alike that the container has mounted for itself.
func bind(p *observed.Path, b *observed.Bind, superseded []uint64) {
	result := watcher.Result{Err: watcher.ErrMoved} // which says nothing
	if b.Probe != nil {
		result = *b.Probe
	}
	differs, health := b.Device != p.Top.Device, healthOf(result)
	_, placeholder := b.Entry.Placeholder()
	switch {
	case !differs && p.Status.Faulty():
		b.Health = p.Status.Health
	case b.Bare:
		b.Health = volume.Health{Reason: event.StaleBind, Error: b.Path + " holds a directory of the node's disk"}
	case b.Unused && !differs && health.Reason != event.Stale: // kubelet binds its directory anew when it is next needed
		b.Health = volume.Health{}
	case health.Faulty() && (health.Reason != event.AccessDenied || (differs && b.Verified && p.Status.Works())) && (differs || b.OwnProbe):
		b.Health = holdsOld(b.Path, ": "+health.Error)
		b.HungSince = health.HungSince
	case placeholder, differs && ((b.Verified && p.Status.Works()) || b.Enclosed || slices.Contains(superseded, b.Device)):
		b.Health = holdsOld(b.Path, "")
	case b.OwnProbe && deletedLocally(b.Entry, result) && b.SubPath != ".":
		b.Health = volume.Health{Reason: event.StaleBind, Error: b.Path + " holds a directory that has been deleted"}
	case result.Err == nil, !differs && !b.Entry.IsNFS():
		b.Health = volume.Health{}
	}
	if result.Err == nil || result.Reason != "" {
		fenced := result.Reason == event.AccessDenied && b.Entry.Type == "ceph"
		b.Dead = result.Dead() || fenced || (result.Reason == event.Deleted && !differs && p.Status.Works())
	}
	b.Dead = b.Dead || b.Bare || placeholder || (p.Substitute && !differs)
	b.Works = result.Err == nil && !b.Faulty()
	p.DaemonDied = p.DaemonDied || lostDaemon(b.Entry, result)
}
