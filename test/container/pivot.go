package container

import (
	"errors"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// pivot makes root the root, and drops the copies of the host's mounts.
func pivot(root string) error {
	if err := unix.Chdir(root); err != nil {
		return err
	}
	err := unix.PivotRoot(".", ".")
	if errors.Is(err, unix.EINVAL) {
		return moveOverRoot(root)
	}
	if err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// moveOverRoot stands in for pivot_root, which cannot move an initramfs.
func moveOverRoot(root string) error {
	old, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint == "/" || strings.HasPrefix(m.Mountpoint+"/", root+"/"), false
	})
	if err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	// Until the chroot, absolute paths still lead into the old root.
	for _, m := range slices.Backward(old) {
		_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH) // It may have gone with its parent.
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return unix.Chdir("/")
}
