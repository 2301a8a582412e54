package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Point is what the kernel's mount tree says of one path.
type Point struct {
	// Mounted is true if the path is the root of a mount.
	Mounted bool
	// ID is that of the mount which the path leads to, or 0 if that is too broken to be opened.
	ID int
}

// Stat looks one path up in the mount tree, at a cost that does not grow with
// the table. A path that does not exist is not mounted.
//
// It does not use stat(2) or statx(2). CIFS asks its server even under
// AT_STATX_DONT_SYNC, and btrfs reports another device than the mount table does.
func Stat(path string) (Point, error) {
	own, err := idAt(path, unix.O_NOFOLLOW)
	switch {
	case errors.Is(err, unix.ENOENT):
		return Point{}, nil
	case errors.Is(err, unix.ESTALE), errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.EIO):
		return Point{Mounted: true}, nil
	case err != nil:
		return Point{}, err
	}
	path = filepath.Clean(path)
	parent, err := idAt(filepath.Dir(path), 0)
	if errors.Is(err, unix.ENOENT) { // removed meanwhile
		return Point{}, nil
	}
	return Point{Mounted: err == nil && (own != parent || path == "/"), ID: own}, err
}

func idAt(path string, flags int) (int, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	return Namespace{}.idOf(fd)
}

// IDOfLink returns the ID of the mount that a link in /proc leads to, such as a process's cwd.
func IDOfLink(link string) (int, error) { return idAt(link, 0) }

// ID returns the ID of the mount that file lies on. The kernel reuses an ID
// once nothing refers to its mount.
func (n Namespace) ID(file *os.File) (int, error) {
	defer runtime.KeepAlive(file)
	return n.idOf(int(file.Fd()))
}

func (n Namespace) idOf(descriptor int) (int, error) {
	path := n.procPath("self/fdinfo/" + strconv.Itoa(descriptor))
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		// Not wrapped: an errno from /proc must not read as the mount's.
		return 0, fmt.Errorf("reading %s: %s", path, err.Error())
	}
	defer func() { _ = unix.Close(fd) }()
	var info [256]byte
	size, _ := unix.Read(fd, info[:])
	_, rest, _ := strings.Cut(string(info[:max(size, 0)]), "mnt_id:")
	number, _, _ := strings.Cut(rest, "\n")
	id, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil {
		return 0, fmt.Errorf("reading the mount ID of %s: %w", path, err)
	}
	return id, nil
}

// IsDir reports whether file is a directory, without asking its server.
func (n Namespace) IsDir(file *os.File) (bool, error) {
	fd, err := unix.Open(n.PathOf(file), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return false, nil
	} else if err != nil {
		return false, &os.PathError{Op: "open", Path: file.Name(), Err: err}
	}
	return true, unix.Close(fd)
}

// DeviceOf returns the device number that stat(2) gives for file. It may wait for the file's server.
func DeviceOf(file *os.File) (uint64, error) {
	var st unix.Statx_t
	// With these flags and an empty mask most filesystems answer when they are dead, stale or hung.
	err := unix.Statx(int(file.Fd()), "", unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT|unix.AT_EMPTY_PATH, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), os.NewSyscallError("statx", err)
}

// Resolve returns a path as the mount table spells it, without looking into what is mounted there.
func Resolve(path string) string {
	path = filepath.Clean(path)
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
