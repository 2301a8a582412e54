package mount

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Open returns an O_PATH descriptor. While it is open, a plain umount fails with EBUSY.
func Open(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	return newFile("open", path, fd, err)
}

// OpenBeneath is Open for a path that someone else controls. It follows no link
// and never leaves dir, so no rename can lead it to the node's files. Each
// component is looked up, which waits for a hung filesystem on the way.
func OpenBeneath(dir *os.File, unsafePath string) (*os.File, error) {
	return openBeneath(dir, unsafePath, 0)
}

// OpenCachedBeneath is OpenBeneath from the kernel's cache alone. It fails where that would not do, and before Linux 5.12.
func OpenCachedBeneath(dir *os.File, unsafePath string) (*os.File, error) {
	const resolveCached = 0x20
	return openBeneath(dir, unsafePath, resolveCached)
}

// CanOpenBeneath reports whether the kernel has openat2, as it does from Linux 5.6.
func CanOpenBeneath() bool {
	_, err := unix.Openat2(-1, "", &unix.OpenHow{})
	return !errors.Is(err, unix.ENOSYS)
}

func openBeneath(dir *os.File, unsafePath string, resolve uint64) (*os.File, error) {
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | resolve,
	}
	for {
		fd, err := unix.Openat2(int(dir.Fd()), "./"+unsafePath, &how)
		if !errors.Is(err, unix.EINTR) {
			return newFile("open", unsafePath, fd, err)
		}
	}
}

const cloneFlags = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT

// Clone returns a detached copy of the mount at path, without those below it.
// The copy keeps no mount busy, but keeps the filesystem alive until it is
// closed. Closing the last reference to a hung filesystem waits for its server.
func Clone(path string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, cloneFlags)
	return newFile("open_tree", path, fd, err)
}

// CloneFile is Clone for a descriptor, which must be of a mount in the calling thread's namespace.
func CloneFile(file *os.File) (*os.File, error) {
	fd, err := unix.OpenTree(int(file.Fd()), "", cloneFlags|unix.AT_EMPTY_PATH)
	return newFile("open_tree", file.Name(), fd, err)
}

func newFile(op, path string, fd int, err error) (*os.File, error) {
	if err != nil {
		return nil, &os.PathError{Op: op, Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
