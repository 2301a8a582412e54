package container

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// clone returns a detached copy of the source.
func (b Bind) clone(testbed string) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, b.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil || !b.IDMapped {
		return tree, err
	}
	namespace, err := userNamespace(testbed)
	if err != nil {
		return 0, fmt.Errorf("making a user namespace: %w", err)
	}
	return tree, unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace)})
}

// attach puts a clone in its place under root, with the bind's flags, and closes it.
func (b Bind) attach(tree int, root string) error {
	defer func() { _ = unix.Close(tree) }()
	source := unix.Stat_t{Mode: unix.S_IFDIR}
	if !b.Unchecked {
		if err := unix.Fstat(tree, &source); err != nil {
			return err
		}
	}
	path := filepath.Join(root, b.Path)
	if err := makeMountPoint(path, source.Mode&unix.S_IFMT == unix.S_IFDIR); err != nil {
		return err
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	if flags := b.flags(); flags != 0 { // as runc does, which works before Linux 5.12 too
		if err := unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""); err != nil {
			return err
		}
	}
	return unix.Mount("", path, "", unix.MS_REC|b.Propagation.flag(), "")
}

func makeMountPoint(path string, directory bool) error {
	if directory {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(path, unix.S_IFREG|0o644, 0); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// userNamespace returns a descriptor of a new user namespace, which takes a process to make.
func userNamespace(testbed string) (int, error) {
	root := []syscall.SysProcIDMap{{Size: 1}}
	cmd := exec.Command(testbed, "app", "-stay")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	return unix.Open(fmt.Sprintf("/proc/%d/ns/user", cmd.Process.Pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}
