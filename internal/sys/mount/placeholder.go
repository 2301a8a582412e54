package mount

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const placeholderPrefix = "csi-medic:"

// PutPlaceholder mounts a placeholder on dir, so that nothing can be written to the disk
// beneath. The label shows in the mount table, of containers too.
//
// A FUSE mount with no daemon answers everything with ENOTCONN, which kubelet
// and drivers know how to clean up. A node without FUSE gets an empty read-only tmpfs.
func PutPlaceholder(dir, label string) error {
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd)
		err = unix.Mount(placeholderPrefix+label, dir, "fuse", flags, options)
		_ = unix.Close(fd)
		if err == nil {
			return nil
		}
	}
	if err := unix.Mount(placeholderPrefix+label, dir, "tmpfs", flags|unix.MS_RDONLY, "mode=0,size=4k"); err != nil {
		return &os.PathError{Op: "mount a placeholder on", Path: dir, Err: err}
	}
	return nil
}

// Placeholder returns the label of a mount that PutPlaceholder made.
func (e Entry) Placeholder() (label string, ok bool) {
	return strings.CutPrefix(e.Source, placeholderPrefix)
}
