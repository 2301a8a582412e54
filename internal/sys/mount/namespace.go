package mount

import (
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
	path := "self/fd/" + strconv.Itoa(int(file.Fd()))
	if n.foreign {
		return path
	}
	return "/proc/" + path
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
