package podfault

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// trackOldMounts remembers each mount that a container had at the last check and has no longer, whoever replaced it.
//
// A mount is known by its ID. The kernel gives that to no other while a process refers to it.
func trackOldMounts(p *observed.Path) {
	old, now := slices.Clone(p.OldMounts), time.Now().Round(0)
	for _, was := range p.Binds {
		if was.Container.ID == "" || was.MountID == 0 || slices.ContainsFunc(p.Unseen, was.Same) {
			continue
		}
		// Dead is not stored, and a stale NFS mount has its successor's device. One that works is replaced only with a volume above it.
		dead := was.Dead || (mount.Entry{Type: was.Type}.IsNFS() && !was.Enclosed)
		// A daemon ends with its last mount, even if it has writes to upload.
		p.DaemonDied = p.DaemonDied || (mount.Entry{Type: was.Type}.IsFUSE() && !was.Dead && !p.Top.ReadOnly() &&
			slices.ContainsFunc(p.Seen, func(now observed.Bind) bool { return now.Same(was) && now.Device != was.Device }))
		old = slices.DeleteFunc(old, func(m observed.OldMount) bool { return m.MountID == was.MountID })
		old = append(old, observed.OldMount{Container: was.Container.ID, Path: was.Path, MountID: was.MountID, Device: was.Device, Dead: dead})
		for i := range old {
			if old[i].Container == was.Container.ID && !p.Visible[was.MountID] {
				old[i].Replaced = now
			}
		}
	}
	for i, m := range old {
		if m.Device == p.Top.Device && (p.Status.Reason == event.Disconnected || p.Status.Reason == event.Stale) {
			old[i].Dead = true
		}
	}
	p.OldMounts = slices.DeleteFunc(old, func(m observed.OldMount) bool { return p.Visible[m.MountID] || (!p.Running() && !p.Incomplete) })
	if len(p.OldMounts) == 0 {
		p.OldMounts = nil
	}
}

// cutOff reports whether files on an old mount are cut off from the volume. They
// are not if it is another mount of the filesystem in use, until that one fails.
func cutOff(p *observed.Path, m observed.OldMount) bool {
	current := p.Top.Device
	for _, bind := range p.Seen {
		if bind.Container.ID == m.Container && bind.Path == m.Path {
			current = bind.Device
		}
	}
	return m.Dead || m.Device != current
}
