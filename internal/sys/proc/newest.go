package proc

import (
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// lastPID returns the PID that the kernel gave out last, or 0 if it does not say.
func lastPID() int {
	pid, _ := strconv.Atoi(strings.TrimSpace(readSmall("/proc/sys/kernel/ns_last_pid")))
	return pid
}

// listPIDsBetween lists at least the processes from one PID to another.
//
// An entry's offset in /proc is its PID plus 258. Starting that much early also
// finds a process that had its PID, and was not yet to be seen, when first was the last.
func listPIDsBetween(first, last int) (pids []int, err error) {
	dir, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: "/proc", Err: err}
	}
	defer func() { _ = unix.Close(dir) }()
	const firstProcess = 256 // at a lower offset that has no entry, the kernel says that the directory has ended
	if _, err := unix.Seek(dir, int64(max(first, firstProcess)), io.SeekStart); err != nil {
		return nil, os.NewSyscallError("lseek", err)
	}
	var entries [1024]byte // few at a time, since the kernel works for each
	for len(pids) == 0 || pids[len(pids)-1] < last {
		n, err := unix.ReadDirent(dir, entries[:])
		if n <= 0 {
			return pids, os.NewSyscallError("getdents", err)
		}
		_, _, names := unix.ParseDirent(entries[:n], -1, nil)
		pids = append(pids, numbersAmong(names)...)
	}
	return pids, nil
}
