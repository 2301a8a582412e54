package watcher

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// Target is a mount to probe.
type Target struct {
	Path string
	// PID, if not 0, is a process in whose mount namespace Path lies.
	PID int
	// Device, if not 0, is the filesystem expected at Path, as the mount table has it.
	Device uint64
	// MountID, if not 0, is the mount expected at Path. It is not checked where a clone is probed.
	MountID int
	// BlockBacked mounts are probed in place, where others are cloned.
	BlockBacked bool
	// User, if not zero, is who asks. It is for FUSE without allow_other.
	User User
	// File, if set, is a path within the mount. The probe reads one byte of it, in place of asking the root.
	// Its Usage is zero if there is no such file, and otherwise has only the type in Root.Mode.
	File string
}

// User is a user and a group.
type User struct{ UID, GID uint32 }

// open prefers a clone, which cannot make an unmount fail. But a clone keeps
// its filesystem alive after the unmount, when a disk could be pulled from under it.
func (t Target) open() (root *os.File, cloned bool, err error) {
	if t.PID != 0 {
		top, err := mount.OpenRoot(t.PID)
		if err != nil {
			return nil, false, ErrMoved
		}
		defer top.Close()
		root, err = mount.OpenBeneath(top, t.Path)
		return root, false, err
	}
	if !t.BlockBacked {
		if root, err = mount.Clone(t.Path); err == nil {
			return root, true, nil
		}
	}
	root, err = mount.Open(t.Path) // cloning needs CAP_SYS_ADMIN and Linux 5.2
	return root, false, err
}

// confirm returns ErrMoved unless root is the mount that is expected.
func (t Target) confirm(root *os.File, cloned bool) error {
	if t.MountID != 0 && !cloned {
		if id, err := (mount.Namespace{}).ID(root); err != nil {
			return err
		} else if id != t.MountID {
			return ErrMoved
		}
		if t.BlockBacked {
			return nil
		}
	}
	if t.Device == 0 {
		return nil
	}
	device, err := mount.DeviceOf(root)
	if err != nil {
		return rootError("statx", errors.Unwrap(err))
	} else if device == t.Device {
		return nil
	}
	// On btrfs, in a CephFS snapshot and on others, stat gives another device than the table does.
	table, err := mount.ReadNamespaceTable(cmp.Or(t.PID, os.Getpid()))
	path := t.Path
	if t.PID == 0 {
		path = mount.Resolve(path)
	}
	if err != nil || !slices.ContainsFunc(table.Visible(), func(s mount.Stack) bool { return s.Path == path && s.Device == t.Device }) {
		return ErrMoved
	}
	return nil
}
