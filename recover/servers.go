package recover

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// servers says, by path, where a volume is mounted from. A path that it lacks is on the original.
type servers map[string]journal.Server

func staged(v volume.Volume) bool { return len(v.Mounts) > 0 && v.Mounts[0].Kind == volume.Staging }

// serversOf takes a staged volume to have one server, and so too the paths that are on one filesystem.
func serversOf(j *journal.Journal, v volume.Volume) servers {
	if len(j.Moved) == 0 {
		return nil
	}
	noted, byDevice, all := servers{}, map[uint64]journal.Server{}, servers{}
	for _, p := range j.Moved {
		noted[p.Path] = p.Server
	}
	for _, m := range v.Mounts {
		if server, found := noted[m.Path]; found && m.Layers > 0 {
			byDevice[m.Device] = server
		}
	}
	for _, m := range v.Mounts {
		switch server, found := noted[m.Path]; {
		case staged(v):
			all[m.Path] = j.InUse
		case found && m.Server != "" && m.Server == j.Original && !mount.IsTunnel(m.Server) && slices.ContainsFunc(v.Mounts, func(other volume.Mount) bool {
			return noted[other.Path] == server && other.Server != "" && other.Server != m.Server
		}): // a mount that kubelet had given up has landed on top
			all[m.Path] = journal.Server{}
		case found:
			all[m.Path] = server
		case m.Layers > 0:
			all[m.Path] = byDevice[m.Device]
		}
	}
	return all
}

// updateServers brings the journal's servers up to date with the paths that have come and gone. It
// forgets them all if the volume has left the node and come back unobserved, since kubelet then mounted it from the original.
func updateServers(j *journal.Journal, v volume.Volume) {
	if len(v.Mounts) == 0 {
		return
	}
	samePod := slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool {
		return m.Kind == volume.Target &&
			(slices.Contains(j.Sites, journal.SiteOf(m)) || slices.ContainsFunc(j.Moved, func(p journal.Placement) bool { return p.Path == m.Path }))
	})
	if !samePod && (j.Staged.IsZero() || !j.Staged.Equal(stagedAt(v))) {
		j.InUse, j.Moved, j.Failed, j.StayUntil, j.Original = journal.Server{}, nil, nil, time.Time{}, ""
	}
	if len(j.Moved) == 0 {
		return
	}
	now := serversOf(j, v)
	// A path that a crash has left unmounted, or that has just been published, is not among the volume's yet.
	moved := slices.DeleteFunc(slices.Clone(j.Moved), func(p journal.Placement) bool {
		_, listed := now[p.Path]
		return listed || p.Mount().Abandoned()
	})
	for _, m := range v.Mounts {
		if server := now[m.Path]; server != (journal.Server{}) {
			moved = append(moved, journal.Placement{Site: journal.SiteOf(m), Server: server})
		}
	}
	slices.SortFunc(moved, func(a, b journal.Placement) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Path, b.Path))
	})
	if j.Moved = moved; len(moved) == 0 {
		j.InUse, j.Moved = journal.Server{}, nil
	} else if !slices.ContainsFunc(moved, func(p journal.Placement) bool { return p.Server.Is(j.InUse) }) {
		j.InUse = moved[0].Server
	}
}

// stagedAt tells one staging of a volume from the next, which has the same path: kubelet makes the
// directory above it anew. It is zero without staging, and on a filesystem that keeps no times of birth.
func stagedAt(v volume.Volume) time.Time {
	var dir unix.Statx_t
	if !staged(v) ||
		unix.Statx(unix.AT_FDCWD, filepath.Dir(v.Mounts[0].Path), 0, unix.STATX_BTIME, &dir) != nil || dir.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(dir.Btime.Sec, int64(dir.Btime.Nsec))
}

// split describes a volume whose pods work on more than one server, and returns "" for any other.
func (s servers) split(v volume.Volume) string {
	users := map[string][]string{} // by fingerprint
	named := map[string]journal.Server{}
	for _, m := range v.Mounts {
		if server := s[m.Path]; m.Kind == volume.Target && m.Layers > 0 && !m.Faulty() && !m.Unknown && !m.Unmounting {
			users[server.Fingerprint], named[server.Fingerprint] = append(users[server.Fingerprint], cmp.Or(m.Pod.UID, m.Path)), server
		}
	}
	if len(users) < 2 {
		return ""
	}
	var parts []string
	for _, server := range slices.SortedFunc(maps.Values(named), func(a, b journal.Server) int { return a.Number - b.Number }) {
		name := "the original server"
		if server.Number > 0 {
			name = fmt.Sprint("alternative ", server.Number)
		}
		parts = append(parts, fmt.Sprintf("%s serves %s", name, strings.Join(users[server.Fingerprint], ", ")))
	}
	return strings.Join(parts, "; ")
}

// followServers keeps the journal true of the paths that kubelet has added and removed, and reports a split.
func (j *job) followServers(v volume.Volume) {
	arrived := j.healer.arrivals(j.id)
	if len(arrived) == 0 && len(j.journal.Moved) == 0 {
		j.split = ""
		return
	}
	updated := j.journal.Journal
	updateServers(&updated, v)
	// Another monitor may keep the journal, so a split is announced only from the stored one, under the driver's lock.
	begins := j.split == "" && serversOf(&updated, v).split(v) != ""
	if begins || len(arrived) > 0 || updated.InUse != j.journal.InUse || !slices.Equal(updated.Moved, j.journal.Moved) {
		if j.saveServers(v, arrived) != nil { // The journal has reported any fault of its own.
			return
		}
	}
	was := j.split
	if j.split = serversOf(&j.journal.Journal, v).split(v); j.split != "" && was == "" {
		j.healer.opts.Events.Emit(event.VolumeSplit{Volume: v.Subject(v.Pods()), Detail: j.split})
	}
}

func (j *job) saveServers(v volume.Volume, arrived []journal.Placement) error {
	unlock, err := j.healer.locks.acquire(j.id.Driver)
	if err != nil {
		return err
	}
	defer unlock()
	j.filing.Lock()
	defer j.filing.Unlock()
	if err := j.journal.Load(); err != nil {
		return err
	}
	for _, p := range arrived {
		j.journal.Place(p)
	}
	updateServers(&j.journal.Journal, v)
	if err := j.journal.Save(); err != nil {
		return err
	}
	j.healer.mu.Lock()
	defer j.healer.mu.Unlock()
	j.arrived = j.arrived[len(arrived):]
	return nil
}
