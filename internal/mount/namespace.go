package mount

import (
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Within runs do on a thread of its own in the mount namespace ns. There,
// absolute paths belong to that namespace, and DetachFile works.
func Within(ns *os.File, do func() error) error {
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
		return do()
	})
}

// DetachFile is Detach for a descriptor, so that no rename can change which
// mount goes. It works only inside Within.
func DetachFile(top *os.File) error {
	if err := unix.Unmount("self/fd/"+strconv.Itoa(int(top.Fd())), unix.MNT_DETACH); err != nil {
		return &os.PathError{Op: "umount", Path: top.Name(), Err: err}
	}
	return nil
}

// onSpareThread runs do on a thread that ends with it, since the thread is never
// unlocked. The main thread will not serve: it cannot end, and /proc/self shows its namespace.
func onSpareThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			done <- onSpareThread(do)
			return
		}
		done <- do()
	}()
	return <-done
}
