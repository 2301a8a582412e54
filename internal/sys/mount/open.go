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
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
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

// CloneBeneath clones what OpenBeneath finds under dir, which must be a mount
// of the calling thread's namespace.
func CloneBeneath(dir, unsafePath string) (*os.File, error) {
	if unsafePath == "." {
		return Clone(dir)
	}
	root, err := Open(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	found, err := OpenBeneath(root, unsafePath)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	fd, err := unix.OpenTree(int(found.Fd()), "", cloneFlags|unix.AT_EMPTY_PATH)
	return newFile("open_tree", unsafePath, fd, err)
}

// IsDir reports whether file is a directory, from what the kernel has cached.
func IsDir(file *os.File) (bool, error) {
	var st unix.Statx_t
	err := unix.Statx(int(file.Fd()), "", localOnly, unix.STATX_TYPE, &st)
	return st.Mode&unix.S_IFMT == unix.S_IFDIR, os.NewSyscallError("statx", err)
}

func newFile(op, path string, fd int, err error) (*os.File, error) {
	if err != nil {
		return nil, &os.PathError{Op: op, Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
