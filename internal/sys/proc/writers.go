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
)

// FindWriter looks for a sign of unwritten data on one of these filesystems, and
// describes the first. It returns "" if there is none. mounts is asked once for each
// mount namespace: whether it has one of the filesystems, and from which NFS servers.
//
// Reading a process's mappings waits while that process is stuck in a fault on
// a hung mount, so the caller needs a deadline.
func FindWriter(devices []uint64, mounts func(pid int) (has bool, servers []string)) (string, error) {
	pids, err := listPIDs()
	if err != nil {
		return "", fmt.Errorf("listing processes: %w", err)
	}
	sees := map[uint64]bool{} // by mount namespace
	var servers []string
	for _, pid := range pids {
		pid = liveThread(pid)
		ns := MountNamespace(pid)
		if _, known := sees[ns]; !known {
			has, from := mounts(pid)
			sees[ns], servers = has, append(servers, from...)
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
