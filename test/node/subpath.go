package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
)

// bindSubPath makes kubelet's bind for a container's index-th mount, and returns its path.
// Like kubelet it makes a missing subPath as a directory, keeps an earlier
// bind that is still right, and fails on one that is dead.
func (p *Pod) bindSubPath(source, volume, container string, index int) (string, error) {
	bind := filepath.Join(p.Dir, "volume-subpaths", volume, container, strconv.Itoa(index))
	want, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(source, 0o755) == nil {
		want, err = os.Stat(source)
	}
	if err != nil {
		return "", err
	}
	switch have, err := os.Stat(bind); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", err
	case os.SameFile(have, want):
		return bind, nil
	}
	if err := driver.UnmountAll(bind); err != nil {
		return "", err
	}
	if want.IsDir() {
		err = os.MkdirAll(bind, 0o750)
	} else if err = os.MkdirAll(filepath.Dir(bind), 0o750); err == nil {
		err = os.WriteFile(bind, nil, 0o640)
	}
	if err != nil {
		return "", err
	}
	if err := unix.Mount(source, bind, "", unix.MS_BIND, ""); err != nil {
		return "", fmt.Errorf("binding %s on %s: %w", source, bind, err)
	}
	return bind, nil
}

// removeSubPaths removes kubelet's binds of the volumes whose names match a pattern.
func (p *Pod) removeSubPaths(volumes string) error {
	for _, depth := range []string{"*/*", "*", ""} {
		paths, _ := filepath.Glob(filepath.Join(p.Dir, "volume-subpaths", volumes, depth))
		for _, path := range paths {
			if err := driver.UnmountAll(path); err != nil {
				return err
			}
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}
