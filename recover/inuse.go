package recover

import (
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// adopt notes that the volume is now mounted from this server.
func (a *attempt) adopt(from server) {
	a.changed = true
	outcome := registry.Outcome{Action: event.ActionRemount}
	if from.Fingerprint != a.journal.InUse.Fingerprint {
		outcome.Action = event.ActionFailover
		subject := subjectOf(a.volume)
		a.healer.opts.Events.Emit(event.VolumeFailedOver{Volume: subject, Alternative: from.Number, Address: from.Address})
	}
	a.journal.InUse, a.journal.Failed, a.journal.Staged = from, nil, stagedAt(a.volume)
	a.lease.Record(outcome)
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
	samePod := slices.ContainsFunc(a.volume.Mounts, func(m registry.Mount) bool {
		return m.Kind == registry.Target && slices.Contains(a.journal.Sites, siteOf(m))
	})
	if len(a.volume.Mounts) == 0 || samePod || (!a.journal.Staged.IsZero() && a.journal.Staged.Equal(stagedAt(a.volume))) {
		return
	}
	a.journal.InUse, a.journal.Failed, a.journal.Original = server{}, nil, ""
}

// stagedAt tells one staging of a volume from the next, which has the same path: kubelet makes the
// directory above it anew. It is zero without staging, and on a filesystem that keeps no times of birth.
func stagedAt(volume registry.Volume) time.Time {
	var dir unix.Statx_t
	if len(volume.Mounts) == 0 || volume.Mounts[0].Kind != registry.Staging ||
		unix.Statx(unix.AT_FDCWD, filepath.Dir(volume.Mounts[0].Path), 0, unix.STATX_BTIME, &dir) != nil || dir.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(dir.Btime.Sec, int64(dir.Btime.Nsec))
}
