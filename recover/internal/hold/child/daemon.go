package child

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// daemon is a process's descriptor of a connection.
type daemon struct {
	// open reports whether the process still has it, and exact whether that sees through a number that is used again.
	open  func() bool
	exact bool

	pidfd  *os.File
	exited atomic.Bool
}

// watchDaemon calls exited when the process ends. shares may be nil.
func watchDaemon(handle proc.FUSEHandle, shares func() bool, exited func()) *daemon {
	d := &daemon{open: shares, exact: shares != nil}
	if shares == nil {
		d.open = handle.IsOpen
	}
	fd, err := unix.PidfdOpen(handle.PID, 0)
	if err != nil { // the poll finds its end
		return d
	}
	_ = unix.SetNonblock(fd, true) // so that Go's poller takes it
	d.pidfd = os.NewFile(uintptr(fd), "pidfd")
	go func() {
		raw, err := d.pidfd.SyscallConn()
		if err == nil && raw.Read(hasExited) == nil {
			d.exited.Store(true)
			exited()
		}
	}()
	return d
}

func hasExited(pidfd uintptr) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// gone also stops the watch if it reports true.
func (d *daemon) gone() bool {
	if !d.exited.Load() && d.open() {
		return false
	}
	d.stop()
	return true
}

func (d *daemon) stop() { _ = d.pidfd.Close() } // nil is harmless
