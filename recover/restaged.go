package recover

import (
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// forgetServerIfRestaged drops the server in use if the volume has left the node and
// come back unobserved, since kubelet then mounted it from the original.
func forgetServerIfRestaged(j *journal.Journal, v volume.Volume) {
	samePod := slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool {
		return m.Kind == volume.Target && slices.Contains(j.Sites, journal.SiteOf(m))
	})
	if len(v.Mounts) == 0 || samePod || (!j.Staged.IsZero() && j.Staged.Equal(stagedAt(v))) {
		return
	}
	j.InUse, j.Failed, j.Original = journal.Server{}, nil, ""
}

// stagedAt tells one staging of a volume from the next, which has the same path: kubelet makes the
// directory above it anew. It is zero without staging, and on a filesystem that keeps no times of birth.
func stagedAt(v volume.Volume) time.Time {
	var dir unix.Statx_t
	if len(v.Mounts) == 0 || v.Mounts[0].Kind != volume.Staging ||
		unix.Statx(unix.AT_FDCWD, filepath.Dir(v.Mounts[0].Path), 0, unix.STATX_BTIME, &dir) != nil || dir.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(dir.Btime.Sec, int64(dir.Btime.Nsec))
}
