package mount

import (
	"golang.org/x/sys/unix"
)

// threadMustLive reports whether the calling thread is the main one, or has started a process.
// The kernel sends a child its Pdeathsig when the thread that forked it ends, and in
// a driver that imports us such a child may be the FUSE daemon of a healthy volume.
func threadMustLive() bool {
	var child unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &child, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WNOTHREAD|unix.WALL, nil)
	return unix.Gettid() == unix.Getpid() || err == nil // it is ECHILD for a thread without children
}
