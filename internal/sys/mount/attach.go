package mount

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// moveMountBeneath is MOVE_MOUNT_BENEATH, from Linux 6.5.
const moveMountBeneath = 0x200

// Detach lazily unmounts the top mount at path. It never uses MNT_FORCE, which
// silently drops the unwritten data of every other bind of the filesystem.
// Unless a descriptor holds the mount, it may wait for a hung server.
func Detach(path string) error {
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return &os.PathError{Op: "umount", Path: path, Err: err}
	}
	return nil
}

// Detach is the function of that name, for the mount whose root is file. It looks no name up.
func (n Namespace) Detach(file *os.File) error {
	if err := unix.Unmount(n.PathOf(file), unix.MNT_DETACH); err != nil {
		return &os.PathError{Op: "umount", Path: file.Name(), Err: err}
	}
	return nil
}

// Attach mounts a clone on top of target.
func Attach(clone, target *os.File) error { return move(clone, target, 0) }

// ErrNotBeneath is AttachBeneath's way to say that the kernel is too old, or
// that propagation forbids it here. Callers then detach first.
var ErrNotBeneath = errors.New("cannot mount beneath")

// AttachBeneath slips a clone under the mount top, so that detaching top
// uncovers it and the path is never without a mount.
func AttachBeneath(clone, top *os.File) error {
	err := move(clone, top, moveMountBeneath)
	if errors.Is(err, unix.EINVAL) {
		return ErrNotBeneath
	}
	return err
}

func move(clone, target *os.File, flags int) error {
	flags |= unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	if err := unix.MoveMount(int(clone.Fd()), "", int(target.Fd()), "", flags); err != nil {
		return &os.PathError{Op: "move_mount", Path: target.Name(), Err: err}
	}
	return nil
}

// Propagation says how a mount shares events with the one that it was cloned from.
type Propagation string

// The kinds of propagation.
const (
	Private Propagation = "private"
	Slave   Propagation = "slave"
	Shared  Propagation = "shared"
)

// Propagation returns e's kind. A mount that is both a slave and shared counts
// as a slave, since nothing mounted under it reaches its master.
func (e Entry) Propagation() Propagation {
	switch {
	case e.Slave:
		return Slave
	case e.Shared:
		return Shared
	default:
		return Private
	}
}

// CanAttachBeneath reports whether the kernel knows MOVE_MOUNT_BENEATH. One
// that does not refuses the flag before it looks at the descriptors.
func CanAttachBeneath() bool {
	flags := moveMountBeneath | unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH
	return errors.Is(unix.MoveMount(-1, "", -1, "", flags), unix.EBADF)
}
