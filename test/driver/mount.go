package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// mount mounts p on top of whatever is there.
func (s *nodeServer) mount(ctx context.Context, p placement) error {
	if err := unix.Mkdir(p.path, 0o750); err != nil && !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("making %s: %w", p.path, err)
	}
	p.readOnly = p.readOnly || slices.Contains(p.options.GetMountFlags(), "ro")
	switch {
	case p.bindFrom != "":
		return bind(p)
	case s.config.Mode == NFS:
		return mountNFS(ctx, p)
	case s.config.Mode == SMB:
		return mountSMB(ctx, p)
	case s.config.Mode == Program:
		return s.daemons.startProgram(ctx, p)
	case s.config.Mode == Rcd:
		return s.rcd.mount(ctx, s.daemons, p)
	case s.config.Mode == Tmpfs:
		return mountKernel(p, p.volumeID, "tmpfs")
	case s.config.Mode == Block:
		return mountKernel(p, p.context[KeyDevice], cmp.Or(p.options.GetFsType(), "ext4"))
	default:
		return s.daemons.start(p)
	}
}

func mountKernel(p placement, source, fsType string) error {
	var flags uintptr
	if p.readOnly {
		flags = unix.MS_RDONLY
	}
	if err := unix.Mount(source, p.path, fsType, flags, ""); err != nil {
		return fmt.Errorf("mounting %s %q on %s: %w", fsType, source, p.path, err)
	}
	return nil
}

// bind sets the read-only flag before attaching, since a later change would
// not propagate out of the driver's container.
func bind(p placement) error {
	if _, staged := mountAt(p.bindFrom); !staged {
		return status.Errorf(codes.FailedPrecondition, "nothing is staged on %s", p.bindFrom)
	}
	// A daemon forked meanwhile would hold the descriptor, and keep the mount busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	tree, err := unix.OpenTree(unix.AT_FDCWD, p.bindFrom, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("cloning %s: %w", p.bindFrom, err)
	}
	defer func() { _ = unix.Close(tree) }()
	if p.readOnly {
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("making a read-only bind of %s: %w", p.bindFrom, err)
		}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, p.path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("binding %s on %s: %w", p.bindFrom, p.path, err)
	}
	return nil
}

// mountAt reports whether path is a mount point, and of which device, without asking the filesystem.
func mountAt(path string) (device uint64, mounted bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat)
	return unix.Mkdev(stat.Dev_major, stat.Dev_minor), err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// UnmountAll takes every mount off a path. It is not lazy, so a busy mount gives EBUSY.
func UnmountAll(path string) error {
	for {
		err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("unmounting %s: %w", path, err)
		}
	}
}
