package mount

import (
	"errors"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Namespace is the calling thread's mount namespace. The zero value is the process's own.
type Namespace struct {
	// foreign is true inside Within, where the working directory is our /proc.
	foreign bool
}

// PathOf returns a path for the calls that take no descriptor. It leads to
// file whatever has been renamed on the way there.
func (n Namespace) PathOf(file *os.File) string {
	return n.procPath("self/fd/" + strconv.Itoa(int(file.Fd())))
}

func (n Namespace) procPath(name string) string {
	if n.foreign {
		return name
	}
	return "/proc/" + name
}

// OpenRoot opens the root of a process's mount namespace. That is not the process's own
// root after a chroot. A caller that may not enter the namespace gets the process's.
func OpenRoot(pid int) (root *os.File, err error) {
	err = withinThatOf(pid, func(Namespace) (err error) { root, err = Open("/"); return err })
	if errors.Is(err, unix.EPERM) {
		return Open("/proc/" + strconv.Itoa(pid) + "/root")
	}
	return root, err
}

// ReadNamespaceTable returns the mounts of a process's namespace, with the paths that they
// have below OpenRoot. The process's own table leaves out all that a chroot hides from it.
func ReadNamespaceTable(pid int) (Table, error) {
	own, err := ReadTable(TableOf(pid))
	// The link reads "/" for a root that has been detached too, and the table is then empty.
	if root, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/root"); err != nil || (root == "/" && len(own) > 0) {
		return own, err
	}
	var whole Table
	err = withinThatOf(pid, func(n Namespace) (err error) {
		whole, err = ReadTable(n.procPath("thread-self/mountinfo"))
		return err
	})
	if errors.Is(err, unix.EPERM) {
		return own, nil
	}
	return whole, err
}

func withinThatOf(pid int, do func(Namespace) error) error {
	ns, err := os.Open("/proc/" + strconv.Itoa(pid) + "/ns/mnt")
	if err != nil {
		return err
	}
	defer ns.Close()
	return Within(ns, do)
}

// AsUser runs do on a thread of its own that has this user and group, and no privileges.
func AsUser(uid, gid uint32, do func() error) error {
	return onSpareThread(func() error {
		// Raw calls, since the wrappers would change every thread.
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(gid), uintptr(gid), uintptr(gid)); errno != 0 {
			return os.NewSyscallError("setresgid", errno)
		}
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(uid), uintptr(uid), uintptr(uid)); errno != 0 {
			return os.NewSyscallError("setresuid", errno)
		}
		return do()
	})
}

// Within runs do on a thread of its own in the mount namespace ns. There,
// absolute paths belong to that namespace.
func Within(ns *os.File, do func(Namespace) error) error {
	proc, err := Open("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	return onSpareThread(func() error {
		// setns refuses a thread that shares its root and working directory.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("setns", err)
		}
		// The namespace's own /proc may be missing, or a forgery.
		if err := unix.Fchdir(int(proc.Fd())); err != nil {
			return os.NewSyscallError("fchdir", err)
		}
		return do(Namespace{foreign: true})
	})
}

// onSpareThread runs do on a thread that ends with it, since the thread is never
// unlocked. The main thread will not serve: it cannot end, and /proc/self shows its namespace.
func onSpareThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if threadMustLive() {
			defer runtime.UnlockOSThread()
			done <- onSpareThread(do)
			return
		}
		done <- do()
	}()
	return <-done
}
