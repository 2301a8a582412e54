package mount

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// mountOptions are those that belong to a mount and not to its filesystem, as mount_setattr(2) and mount(2) spell them.
var mountOptions = []struct {
	name string
	attr uint64
	flag uintptr
	// kept is true for one that a clone is never relieved of.
	kept bool
}{
	{"ro", unix.MOUNT_ATTR_RDONLY, unix.MS_RDONLY, true},
	{"nosymfollow", unix.MOUNT_ATTR_NOSYMFOLLOW, unix.MS_NOSYMFOLLOW, true},
	{"nosuid", unix.MOUNT_ATTR_NOSUID, unix.MS_NOSUID, false},
	{"nodev", unix.MOUNT_ATTR_NODEV, unix.MS_NODEV, false},
	{"noexec", unix.MOUNT_ATTR_NOEXEC, unix.MS_NOEXEC, false},
	{"nodiratime", unix.MOUNT_ATTR_NODIRATIME, unix.MS_NODIRATIME, false},
	{"noatime", unix.MOUNT_ATTR_NOATIME, unix.MS_NOATIME, false},
	{"relatime", unix.MOUNT_ATTR_RELATIME, unix.MS_RELATIME, false},
}

// Restrict gives a clone the options and propagation of the mount that it will
// replace. It never makes a read-only clone writable.
//
// On an old kernel the descriptor then stands for another clone, so open nothing below it beforehand.
func Restrict(clone *os.File, options string, propagation Propagation) error {
	attr := unix.MountAttr{Propagation: uint64(propagation.flag()), Attr_clr: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV |
		unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_NODIRATIME | unix.MOUNT_ATTR__ATIME}
	for _, option := range mountOptions {
		if HasOption(options, option.name) {
			attr.Attr_set |= option.attr
		}
	}
	if strictAtime(options) {
		attr.Attr_set |= unix.MOUNT_ATTR_STRICTATIME
	}
	err := unix.MountSetattr(int(clone.Fd()), "", unix.AT_EMPTY_PATH, &attr)
	// The call came with Linux 5.12, and learnt of nosymfollow in 5.14.
	if errors.Is(err, unix.ENOSYS) || (errors.Is(err, unix.EINVAL) && HasOption(options, "nosymfollow")) {
		return restrictByRemount(clone, options, propagation)
	}
	return os.NewSyscallError("mount_setattr", err)
}

// restrictByRemount uses mount(2), which changes only a mount that is attached. So it attaches the
// clone where no process can see it, changes it there, and clones that: a clone keeps options and propagation.
func restrictByRemount(clone *os.File, options string, propagation Propagation) error {
	var restricted *os.File
	err := attachedAside(clone, func(scratch Namespace) error {
		was, err := scratch.entryOf(clone, "thread-self")
		if err != nil {
			return err
		}
		flags := uintptr(unix.MS_REMOUNT | unix.MS_BIND) // which leaves the filesystem's own options alone
		for _, option := range mountOptions {
			if HasOption(options, option.name) || (option.kept && HasOption(was.Options, option.name)) {
				flags |= option.flag
			}
		}
		if strictAtime(options) {
			flags |= unix.MS_STRICTATIME
		}
		if err := scratch.change(clone, flags); err != nil {
			return err
		}
		if flag := propagation.flag(); flag != 0 {
			if err := scratch.change(clone, flag); err != nil {
				return err
			}
		}
		restricted, err = CloneFile(clone)
		return err
	})
	defer restricted.Close() // nil is harmless
	if err != nil {
		return err
	}
	return os.NewSyscallError("dup3", unix.Dup3(int(restricted.Fd()), int(clone.Fd()), unix.O_CLOEXEC))
}

// strictAtime is needed because the mount table has no word for it.
func strictAtime(options string) bool {
	return !HasOption(options, "noatime") && !HasOption(options, "relatime")
}

// flag returns what gives a clone this propagation.
func (p Propagation) flag() uintptr {
	switch p {
	case Slave:
		return unix.MS_SLAVE
	case Shared: // a clone is already a peer of its source
		return 0
	default:
		return unix.MS_PRIVATE
	}
}
