package watcher

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// readByte reads from the server, past the page cache. It reports false if there is no such file.
func readByte(root *os.File, unsafePath string) (read bool, err error) {
	// The volume's users choose what is there. So no link or mount may lead out of it,
	// and only a regular file is opened: opening a FIFO or a device has effects.
	var fd int
	err = uninterrupted(func() (err error) {
		fd, err = unix.Openat2(int(root.Fd()), unsafePath, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS,
		})
		return err
	})
	if err == nil {
		read, err = readRegular(os.NewFile(uintptr(fd), unsafePath))
	}
	if errno, _ := errors.AsType[unix.Errno](err); slices.Contains([]unix.Errno{unix.ENOENT, unix.ENOTDIR, unix.EXDEV, unix.ELOOP}, errno) {
		return false, nil
	}
	return read, err
}

func readRegular(found *os.File) (read bool, err error) {
	defer found.Close()
	var st unix.Stat_t
	if err := uninterrupted(func() error { return unix.Fstat(int(found.Fd()), &st) }); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return false, err
	}
	return true, uninterrupted(func() error {
		fd, err := unix.Open(mount.Namespace{}.PathOf(found), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		// O_DIRECT would need a whole, aligned block, and not every filesystem has it.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // no read-ahead
		_, err = unix.Pread(fd, make([]byte, 1), 0)
		return err
	})
}
