package mount

import (
	"errors"
	"io"
	"os"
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
	return countIn(clone, path)
}

// CountEachHidden is CountHidden for several paths, with 0 for one that fails. To make a clone the kernel
// goes through all the mounts below its source, so the paths that lie on one mount share a clone.
func CountEachHidden(paths []string) []int {
	if len(paths) == 0 {
		return nil
	}
	top := filepath.Dir(paths[0])
	for _, path := range paths {
		for _, below := Below(top, filepath.Dir(path)); !below && top != filepath.Dir(top); _, below = Below(top, filepath.Dir(path)) {
			top = filepath.Dir(top)
		}
	}
	var clone *os.File
	var id int
	if dir, err := Open(top); err == nil {
		clone, _ = CloneFile(dir)
		id, _ = Namespace{}.ID(dir)
		_ = dir.Close()
	}
	defer clone.Close() // nil is harmless

	counts := make([]int, len(paths))
	for i, path := range paths {
		if parent := parentIn(clone, id, top, path); parent != nil {
			counts[i], _ = countIn(parent, path)
			_ = parent.Close()
		} else {
			counts[i], _ = CountHidden(path)
		}
	}
	return counts
}

// parentIn opens the directory above path in a clone of top, which is on the mount with this ID. It
// returns nil if that directory is on another mount, or is reached through a link, which could leave the clone.
func parentIn(clone *os.File, id int, top, path string) *os.File {
	rel, below := Below(top, filepath.Dir(path))
	if on, err := idAt(filepath.Dir(path), 0); clone == nil || !below || err != nil || on != id {
		return nil
	}
	parent, _ := OpenBeneath(clone, rel)
	return parent
}

// countIn takes the directory above path, in a clone.
func countIn(parent *os.File, path string) (int, error) {
	fd, err := unix.Openat(int(parent.Fd()), filepath.Base(path), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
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
