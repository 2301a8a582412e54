package mount

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// scratch is a mount namespace with no process in it, and only an empty tmpfs. What is mounted there shows in
// nobody's table, and ends with this process. There is one for the process, since making it copies every mount of ours.
var scratch struct {
	sync.Mutex
	namespace *os.File
}

// attachedAside runs do in the scratch namespace, while clone is attached there. A clone can be attached only once.
func attachedAside(clone *os.File, do func(Namespace) error) error {
	ns, err := scratchNamespace()
	if err != nil {
		return fmt.Errorf("making a scratch mount namespace: %w", err)
	}
	return Within(ns, func(inside Namespace) error {
		point, err := newMountPoint(inside, clone)
		if err != nil {
			return err
		}
		defer func() { _ = os.Remove(point.Name()) }()
		defer point.Close()
		if err := Attach(clone, point); err != nil {
			return err
		}
		err = do(inside)
		// A mount may have propagated to the clone meanwhile, and its unmount would propagate back.
		if errPrivate := inside.change(clone, unix.MS_REC|unix.MS_PRIVATE); errPrivate != nil {
			return errors.Join(err, errPrivate)
		}
		return errors.Join(err, inside.Detach(clone))
	})
}

// newMountPoint makes a directory or a file, to match clone, in the scratch namespace's root.
func newMountPoint(inside Namespace, clone *os.File) (*os.File, error) {
	isDir, err := inside.IsDir(clone)
	if err != nil {
		return nil, err
	} else if !isDir {
		return os.CreateTemp("/", "")
	}
	dir, err := os.MkdirTemp("/", "")
	if err != nil {
		return nil, err
	}
	return Open(dir)
}

// change sets the options or the propagation of the mount whose root is file.
func (n Namespace) change(file *os.File, flags uintptr) error {
	if err := unix.Mount("", n.PathOf(file), "", flags, ""); err != nil {
		return &os.PathError{Op: "remount", Path: file.Name(), Err: err}
	}
	return nil
}

func scratchNamespace() (*os.File, error) {
	scratch.Lock()
	defer scratch.Unlock()
	if scratch.namespace != nil {
		return scratch.namespace, nil
	}
	err := onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		ns, err := os.Open("/proc/thread-self/ns/mnt")
		if err != nil {
			return err
		}
		if err := emptyNamespace(); err != nil {
			_ = ns.Close()
			return err
		}
		scratch.namespace = ns
		return nil
	})
	return scratch.namespace, err
}

// emptyNamespace drops the copies of our mounts from the thread's new namespace, where they would keep volumes from ending.
func emptyNamespace() error {
	// The copies are peers of the originals until now, so nothing may be changed before this.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	const root = "/proc" // any directory would do, and this one is sure to exist
	if err := unix.Mount("csi-medic", root, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700"); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := unix.Chdir(root); err != nil {
		return os.NewSyscallError("chdir", err)
	}
	// This leaves the old root on top of the new one.
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return Detach(".")
}
