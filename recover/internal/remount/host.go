package remount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/swap"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

// Lease is what this package needs of a registry.Lease.
type Lease interface {
	Probe(context.Context, watcher.Target) watcher.Result
	Wanted(volume.Mount) bool
	GivenUp(volume.Mount) bool
	Take(volume.Mount) bool
	Confine(volume.Mount) (done func())
	Shared() bool
}

// Host is the right and the means to change one volume's paths.
type Host struct {
	// Lease is nil for a volume that is not in the inventory. Only RecoverFromCrash works then.
	Lease   Lease
	Journal *journal.File
	Held    *swap.Held
}

// maxLayers bounds the detaching of a pile that something keeps adding to.
const maxLayers = 1000

// detach lazily detaches everything at the path. It returns a clone of the top
// mount, to be put back, or nil if there is none that can be.
func (h Host) detach(m volume.Mount) (top *os.File, err error) {
	for layer := range maxLayers {
		if point, err := mount.Stat(m.Path); err != nil || !point.Mounted {
			return top, err
		}
		// Even this fails on some stale NFS roots. Those have no server to wait for.
		clone, _ := mount.Clone(m.Path)
		if h.Held.Keep(clone); layer == 0 && !DetachIsFinal(m) {
			top = clone
		}
		// Propagation may have taken the mount meanwhile.
		if err := mount.Detach(m.Path); err != nil && !errors.Is(err, unix.EINVAL) {
			return top, err
		}
	}
	return top, fmt.Errorf("%s has more than %d mounts piled on it", m.Path, maxLayers)
}

// DetachIsFinal reports whether the mount goes through a local tunnel. The EFS
// watchdog ends the tunnel of any mount that has left the table for a while.
func DetachIsFinal(m volume.Mount) bool { return mount.IsTunnel(m.Server) }

// keepMounted leaves the path mounted, with the old mount or else a placeholder, so
// that a writer gets an error rather than the node's disk.
func keepMounted(m volume.Mount, old *os.File) error {
	err := mountOldOrPlaceholder(m, old)
	if errors.Is(err, fs.ErrNotExist) { // a driver whose deadline was ours has just removed the directory
		err = mountOldOrPlaceholder(m, old)
	}
	return err
}

func mountOldOrPlaceholder(m volume.Mount, old *os.File) error {
	if point, err := mount.Stat(m.Path); err != nil || point.Mounted {
		return err
	}
	// Some drivers remove the directory when they fail.
	if err := os.Mkdir(m.Path, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("making the mount point again: %w", err)
	}
	if old != nil {
		if dir, err := mount.Open(m.Path); err == nil {
			defer dir.Close()
			if mount.Attach(old, dir) == nil {
				return old.Close() // attached, it would keep kubelet's unmount from succeeding
			}
		}
	}
	return mount.PutPlaceholder(m.Path, m.Label())
}

// replaceWithPlaceholder takes whatever is at the path.
func (h Host) replaceWithPlaceholder(m volume.Mount) error {
	_, err := h.detach(m)
	return errors.Join(err, keepMounted(m, nil))
}

// removeAbandoned removes the empty directories that a driver made again after kubelet had removed them.
func removeAbandoned(m volume.Mount) {
	if m.Abandoned() && unix.Rmdir(m.Path) == nil {
		_ = unix.Rmdir(filepath.Dir(m.Path))
	}
}
