package mount

import (
	"errors"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxCounted bounds CountHidden. Its callers need only know that there are files.
const maxCounted = 10000

// CountHidden counts the entries of the directory at path itself, under
// whatever is mounted there. It looks through a clone of the parent, which has no
// mounts below it, and so never lists a volume.
func CountHidden(path string) (int, error) {
	parent, err := Open(filepath.Dir(path))
	if err != nil {
		return 0, err
	}
	defer parent.Close()
	clone, err := CloneFile(parent)
	if err != nil {
		return 0, err
	}
	defer clone.Close()
	fd, err := unix.Openat(int(clone.Fd()), filepath.Base(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	dir, err := newFile("open", path, fd, err)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(maxCounted)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return len(names), err
}
