package proc

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// FUSEHandle is a process's descriptor of /dev/fuse.
type FUSEHandle struct {
	PID, FD int
}

// maxFUSEDescriptors bounds the search in a process with very many descriptors.
// A daemon opens /dev/fuse early.
const maxFUSEDescriptors = 1024

// FUSEHandles returns the descriptors of /dev/fuse that pid holds.
func FUSEHandles(pid int) []FUSEHandle {
	var handles []FUSEHandle
	fds, _ := numbered(Path(pid, "fd"), maxFUSEDescriptors)
	for _, fd := range fds {
		if h := (FUSEHandle{pid, fd}); h.IsOpen() {
			handles = append(handles, h)
		}
	}
	return handles
}

// AllFUSEHandles returns those of every process.
func AllFUSEHandles() (handles []FUSEHandle) {
	pids, _ := listPIDs()
	for _, pid := range pids {
		handles = append(handles, FUSEHandles(pid)...)
	}
	return handles
}

// Path leads to the very inode that the process opened, in whichever container.
func (h FUSEHandle) Path() string { return Path(h.PID, "fd/"+strconv.Itoa(h.FD)) }

// IsOpen reports whether the process has /dev/fuse open under that number.
func (h FUSEHandle) IsOpen() bool {
	link, _ := os.Readlink(h.Path())
	return link == "/dev/fuse"
}

// Device returns the device number of the filesystem served through h. It
// returns false if h is closed or not yet mounted, or the kernel does not say.
func (h FUSEHandle) Device() (uint64, bool) {
	value := field(read(h.PID, "fdinfo/"+strconv.Itoa(h.FD)), "fuse_connection")
	// The kernel's own encoding has 20 bits for the minor number.
	n, err := strconv.ParseUint(value, 10, 32)
	return unix.Mkdev(uint32(n>>20), uint32(n&(1<<20-1))), err == nil
}
