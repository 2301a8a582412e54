package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// FindWriter looks for a sign of unwritten data on one of these filesystems, and describes
// the first. It returns "" if there is none. deviceOf is asked about a file whose mount is
// in no table, as after a lazy unmount. It may wait for that file's server.
//
// Reading a process's mappings waits while that process is stuck in a fault on
// a hung mount, so the caller needs a deadline.
func FindWriter(devices []uint64, deviceOf func(*os.File) (uint64, error)) (string, error) {
	pids, err := listPIDs()
	if err != nil {
		return "", fmt.Errorf("listing processes: %w", err)
	}
	search := writerSearch{devices: devices, deviceOf: deviceOf, sees: map[uint64]bool{}, onDevice: map[int]bool{}}
	for i, pid := range pids {
		pids[i] = liveThread(pid)
		search.readMounts(pids[i])
	}
	for _, pid := range pids {
		fds, errFDs := numbered(Path(pid, "fd"), -1)
		maps, errMaps := os.ReadFile(Path(pid, "maps"))
		var how string
		switch err := cmp.Or(errFDs, errMaps); {
		case err != nil && !os.IsNotExist(err) && !errors.Is(err, unix.ESRCH):
			how = "cannot be examined: " + err.Error()
		case slices.ContainsFunc(fds, func(fd int) bool { return search.writesThrough(pid, fd) }):
			how = "has a file open for writing"
		case mapsWritable(string(maps), devices):
			how = "has a file mapped for writing"
		case search.sees[MountNamespace(pid)] && !isKernelThread(pid): // a blocked thread does not say on which filesystem
			how = blockedWriting(pid)
		}
		if how != "" {
			return Describe(pid) + " " + how, nil
		}
	}
	servers := search.servers
	slices.Sort(servers)
	for _, server := range slices.Compact(servers) {
		if writesInFlight(server) {
			return "the kernel has writes on their way to " + server, nil
		}
	}
	return "", nil
}

// liveThread returns pid, unless its first thread has ended. A killed process
// is left so while another thread waits in close, and only that one shows anything.
func liveThread(pid int) int {
	if MountNamespace(pid) == 0 {
		threads, _ := numbered(Path(pid, "task"), -1)
		if i := slices.IndexFunc(threads, func(tid int) bool { return MountNamespace(tid) != 0 }); i >= 0 {
			return threads[i]
		}
	}
	return pid
}

// writerSearch is what FindWriter has learnt of the node's mounts.
type writerSearch struct {
	devices  []uint64
	deviceOf func(*os.File) (uint64, error)
	// sees says, by mount namespace, whether it has one of the filesystems. onDevice says so by mount ID.
	sees     map[uint64]bool
	onDevice map[int]bool
	servers  []string // of those that are NFS
}

func (s *writerSearch) readMounts(pid int) {
	ns := MountNamespace(pid)
	if _, known := s.sees[ns]; known {
		return
	}
	s.sees[ns] = false
	table, _ := mount.ReadNamespaceTable(pid) // its descriptors are examined all the same
	for _, e := range table {
		if s.onDevice[e.ID] = slices.Contains(s.devices, e.Device); s.onDevice[e.ID] {
			if s.sees[ns] = true; e.IsNFS() {
				s.servers = append(s.servers, e.Server())
			}
		}
	}
}

func (s *writerSearch) writesThrough(pid, fd int) bool {
	info := read(pid, "fdinfo/"+strconv.Itoa(fd))
	flags, errFlags := strconv.ParseUint(field(info, "flags"), 8, 64)
	id, errID := strconv.Atoi(field(info, "mnt_id"))
	if errFlags != nil || errID != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return false
	}
	if ours, known := s.onDevice[id]; known {
		return ours
	}
	link := Path(pid, "fd/"+strconv.Itoa(fd))
	if name, _ := os.Readlink(link); !strings.HasPrefix(name, "/") { // a pipe, a socket or the like
		return false
	}
	file, err := mount.Open(link)
	if err != nil { // closed meanwhile, or stale
		return false
	}
	defer file.Close()
	device, err := s.deviceOf(file)
	dead := errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE)
	s.onDevice[id] = !dead && (err != nil || slices.Contains(s.devices, device))
	return s.onDevice[id]
}

func mapsWritable(maps string, devices []uint64) bool {
	for m := range mappings(maps) {
		if m.sharedWritable && slices.Contains(devices, m.device) {
			return true
		}
	}
	return false
}
