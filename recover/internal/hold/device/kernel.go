package device

import (
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// Kernel says what FUSE can do here. The zero value works on every kernel.
type Kernel struct {
	// Resends is true if it has FUSE_NOTIFY_RESEND, from Linux 6.9.
	Resends bool
	// Names is true if a descriptor's fdinfo names its filesystem.
	Names bool
}

// AskKernel reads the first request of a filesystem that is mounted nowhere. Trying a resend on a
// daemon's connection would have it repeat its changes, and distributions backport it.
func AskKernel() Kernel {
	connection, root, err := mount.NewFUSE("csi-medic", unix.S_IFDIR)
	if err != nil {
		return Kernel{}
	}
	defer root.Close()
	defer connection.Close()
	var first fuse.InitIn
	const leastBuffer = 8 << 10 // FUSE_MIN_READ_BUFFER
	fd := int(connection.Fd())
	_ = unix.SetNonblock(fd, true)
	if _, err := unix.Readv(fd, [][]byte{unsafe.Slice((*byte)(unsafe.Pointer(&first)), unsafe.Sizeof(first)), make([]byte, leastBuffer)}); err != nil {
		return Kernel{}
	}
	_, named := proc.FUSEHandle{PID: os.Getpid(), FD: fd}.Device()
	return Kernel{Resends: first.Flags64()&fuse.CAP_HAS_RESEND != 0, Names: named}
}
