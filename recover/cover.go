package recover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// maxLayers bounds the detaching of a pile that something keeps adding to.
const maxLayers = 1000

// uncover lazily detaches everything at the path. It returns a clone of the top
// mount, to be put back, or nil if there is none that can be.
func (a *attempt) uncover(m registry.Mount) (top *os.File, err error) {
	for layer := range maxLayers {
		if point, err := mount.Stat(m.Path); err != nil || !point.Mounted {
			return top, err
		}
		// Even this fails on some stale NFS roots. Those have no server to wait for.
		clone, _ := mount.Clone(m.Path)
		if a.held.keep(clone); layer == 0 && !detachIsFinal(m) {
			top = clone
		}
		// Propagation may have taken the mount meanwhile.
		if err := mount.Detach(m.Path); err != nil && !errors.Is(err, unix.EINVAL) {
			return top, err
		}
	}
	return top, fmt.Errorf("%s has more than %d mounts piled on it", m.Path, maxLayers)
}

// detachIsFinal reports whether the mount goes through a local tunnel, which does not survive its absence.
func detachIsFinal(m registry.Mount) bool { return mount.IsTunnel(m.Server) }

// cover leaves the path mounted, with the old mount or else a placeholder, so
// that a writer gets an error rather than the node's disk.
func cover(m registry.Mount, old *os.File) error {
	err := coverOnce(m, old)
	if errors.Is(err, fs.ErrNotExist) { // a driver whose deadline was ours has just removed the directory
		err = coverOnce(m, old)
	}
	return err
}

func coverOnce(m registry.Mount, old *os.File) error {
	if point, err := mount.Stat(m.Path); err != nil || point.Mounted {
		return err
	}
	// Some drivers remove the directory when they fail.
	if err := os.Mkdir(m.Path, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("covering the path again: %w", err)
	}
	if old != nil {
		if dir, err := mount.Open(m.Path); err == nil {
			defer dir.Close()
			if mount.Attach(old, dir) == nil {
				return old.Close() // attached, it would keep kubelet's unmount from succeeding
			}
		}
	}
	return mount.Cover(m.Path, m.Label())
}

// blank puts a placeholder in place of whatever is at the path.
func (a *attempt) blank(m registry.Mount) error {
	_, err := a.uncover(m)
	return errors.Join(err, cover(m, nil))
}

// undo takes back a mount that lost the race with kubelet, which a DaemonSet cannot
// lock out. It would keep kubelet from removing the pod.
func (a *attempt) undo(ctx context.Context, m registry.Mount) error {
	if _, err := a.uncover(m); err != nil {
		return err
	}
	if a.mounter.Unmount != nil && a.mayUnmount(m) == nil {
		// So that the driver forgets it too. Kubelet's own call follows if this one fails.
		_ = a.call(context.WithoutCancel(ctx), func(ctx context.Context) error { return a.mounter.Unmount(ctx, m) })
	}
	removeAbandoned(m)
	return nil
}

// removeAbandoned removes the empty directories that a driver made again after kubelet had removed them.
func removeAbandoned(m registry.Mount) {
	if m.Abandoned() && unix.Rmdir(m.Path) == nil {
		_ = unix.Rmdir(filepath.Dir(m.Path))
	}
}

// reportHiddenFiles names each path under whose mount something was written to the node's disk.
func (a *attempt) reportHiddenFiles(d decision) {
	var paths []string
	for _, m := range a.volume.Mounts {
		bound := slices.ContainsFunc(d.rebind, func(b registry.Bind) bool { return b.Bare && b.Target == m.Path })
		if bound || (m.Kind == registry.Staging && len(d.remount) > 0) || slices.Contains(sitesOf(d.remount), siteOf(m)) {
			paths = append(paths, m.Path)
		}
	}
	for _, path := range paths {
		if files, _ := mount.CountHidden(path); files > 0 {
			a.once(event.FilesLeftBehind{Volume: subjectOf(a.volume), Path: path, Files: files}, path)
		}
	}
}
