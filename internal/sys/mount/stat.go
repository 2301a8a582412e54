package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Point is what the kernel's mount tree says of one path.
type Point struct {
	// Mounted is true if the path is the root of a mount.
	Mounted bool
	// Device is 0 if the filesystem is too broken to say.
	Device uint64
}

// Stat looks one path up in the mount tree, at a cost that does not grow with
// the table. A path that does not exist is not mounted.
func Stat(path string) (Point, error) {
	point, err := statAt(unix.AT_FDCWD, path)
	if err != nil {
		return Point{}, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	return point, nil
}

// StatFile is Stat for a descriptor.
func StatFile(file *os.File) (Point, error) {
	point, err := statAt(int(file.Fd()), "")
	if err != nil {
		return Point{}, &os.PathError{Op: "statx", Path: file.Name(), Err: err}
	}
	return point, nil
}

// localOnly keeps statx from the server. With it and an empty mask, the call
// answers on a dead, stale or hung mount, and on FUSE without allow_other.
const localOnly = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH

func statAt(dir int, path string) (Point, error) {
	var st unix.Statx_t
	switch err := unix.Statx(dir, path, localOnly|unix.AT_SYMLINK_NOFOLLOW, 0, &st); {
	case errors.Is(err, unix.ENOENT):
		return Point{}, nil
	case errors.Is(err, unix.ESTALE), errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.EIO):
		return Point{Mounted: true}, nil
	case err != nil:
		return Point{}, err
	}
	point := Point{Device: unix.Mkdev(st.Dev_major, st.Dev_minor)}
	if st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 || path == "" {
		point.Mounted = st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
		return point, nil
	}
	var err error
	point.Mounted, err = differsFromParent(path)
	return point, err
}

// differsFromParent is how a mount's root is known before Linux 5.8.
func differsFromParent(path string) (bool, error) {
	own, errOwn := idOfPath(path)
	parent, errParent := idOfPath(filepath.Dir(path))
	return own != parent, errors.Join(errOwn, errParent)
}

func idOfPath(path string) (int, error) {
	file, err := Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return ID(file)
}

// ID returns the ID of the mount that file lies on. The kernel reuses an ID
// once nothing refers to its mount.
func ID(file *os.File) (int, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(int(file.Fd())))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	var id int
	if _, err := fmt.Sscan(rest, &id); err != nil {
		return 0, fmt.Errorf("reading the mount ID of %s: %w", file.Name(), err)
	}
	return id, nil
}

// Resolve returns a path as the mount table spells it, without looking into what is mounted there.
func Resolve(path string) string {
	path = filepath.Clean(path)
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
