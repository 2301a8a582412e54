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

	"github.com/csi-medic/csi-medic/internal/mount"
)

// FindWriter looks for a sign of unwritten data on one of these filesystems, and
// describes the first. It returns "" if there is none.
//
// Reading a process's mappings waits while that process is stuck in a fault on
// a hung mount, so the caller needs a deadline.
func FindWriter(devices []uint64) (string, error) {
	pids, err := PIDs()
	if err != nil {
		return "", fmt.Errorf("listing processes: %w", err)
	}
	sees := map[uint64]bool{} // by mount namespace
	servers := map[string]bool{}
	for _, pid := range pids {
		pid = liveThread(pid)
		ns := MountNamespace(pid)
		if _, known := sees[ns]; !known {
			table, _ := mount.ReadTable(mount.TableOf(pid))
			for _, e := range table {
				ours := slices.Contains(devices, e.Device)
				if sees[ns] = sees[ns] || ours; ours && e.IsNFS() {
					servers[e.Server()] = true
				}
			}
		}
		fds, errFDs := numbered(Path(pid, "fd"), -1)
		maps, errMaps := os.ReadFile(Path(pid, "maps"))
		var how string
		switch err := cmp.Or(errFDs, errMaps); {
		case err != nil && !os.IsNotExist(err) && !errors.Is(err, unix.ESRCH):
			how = "cannot be examined: " + err.Error()
		case hasOpenForWriting(pid, fds, devices):
			how = "has a file open for writing"
		case mapsWritable(string(maps), devices):
			how = "has a file mapped for writing"
		case sees[ns] && !isKernelThread(pid): // a blocked thread does not say on which filesystem
			how = blockedWriting(pid)
		}
		if how == "" {
			continue
		}
		return fmt.Sprintf("process %d (%s) %s", pid, strings.TrimSpace(read(pid, "comm")), how), nil
	}
	for server := range servers {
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

func hasOpenForWriting(pid int, fds []int, devices []uint64) bool {
	return slices.ContainsFunc(fds, func(fd int) bool {
		st, ok := statLink(Path(pid, "fd/"+strconv.Itoa(fd)))
		if !ok || !slices.Contains(devices, unix.Mkdev(st.Dev_major, st.Dev_minor)) {
			return false
		}
		value := field(read(pid, "fdinfo/"+strconv.Itoa(fd)), "flags")
		flags, err := strconv.ParseUint(value, 8, 64)
		return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
	})
}

// mapsWritable reads lines such as "7f00-7f01 rw-s 00000000 00:2f 12 /data/file".
func mapsWritable(maps string, devices []uint64) bool {
	for line := range strings.Lines(maps) {
		fields := strings.SplitN(line, " ", 5)
		if len(fields) < 5 || !strings.Contains(fields[1], "w") || !strings.HasSuffix(fields[1], "s") {
			continue
		}
		var major, minor uint32
		if _, err := fmt.Sscanf(fields[3], "%x:%x", &major, &minor); err == nil && slices.Contains(devices, unix.Mkdev(major, minor)) {
			return true
		}
	}
	return false
}
