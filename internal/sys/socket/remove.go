package socket

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveDead removes the socket at path if its process has gone, and leaves anything else.
func RemoveDead(path string) error {
	if err := removeIf(path, func(path string) bool { return OccupantOf(path) == Dead }); err != nil {
		return fmt.Errorf("removing the dead socket %s: %w", path, err)
	}
	return nil
}

// asidePrefix begins the name that the file at path has while removeIf examines it.
func asidePrefix(path string) string { return "." + filepath.Base(path) + ".aside-" }

// removeIf removes the file at path if it passes the test.
//
// Linux cannot unlink on a condition, and a successor may take the path between
// the test and the removal. So the file is moved aside, where nobody replaces
// it, and tested again.
func removeIf(path string, test func(path string) bool) error {
	if !test(path) {
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return ignoreMissing(err)
	}
	defer func() { _ = dir.Close() }()
	aside := fmt.Sprintf("/proc/self/fd/%d/%s%s", dir.Fd(), asidePrefix(path), rand.Text()[:10])
	if err := os.Rename(path, aside); err != nil {
		return ignoreMissing(errors.Unwrap(err)) // the temporary name would mean nothing to the reader
	}
	if test(aside) {
		return ignoreMissing(os.Remove(aside))
	}
	return putBack(aside, path)
}

// putBack returns a file to its path, unless a newer one has taken that.
func putBack(aside, path string) error {
	if err := os.Link(aside, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return ignoreMissing(err)
	}
	return ignoreMissing(os.Remove(aside))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
