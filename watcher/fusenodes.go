package watcher

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// fuseNodes watches for closes of /dev/fuse. Each container has an inode of its
// own for it. fsnotify's portable events do not include a close.
type fuseNodes struct {
	fd     int
	events *os.File
	newest int // watch descriptors only rise
	closed atomic.Bool
}

func newFUSENodes() (*fuseNodes, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watching /dev/fuse: %w; check fs.inotify.max_user_instances and the limit on open files", err)
	}
	return &fuseNodes{fd: fd, events: os.NewFile(uintptr(fd), "inotify")}, nil
}

// watch reports whether path was not yet watched. A path that is gone or
// forbidden is no error: the poll tick covers daemons that we cannot see.
func (n *fuseNodes) watch(path string) (added bool, err error) {
	wd, err := unix.InotifyAddWatch(n.fd, path, unix.IN_CLOSE_WRITE)
	if errors.Is(err, unix.ENOSPC) {
		return false, fmt.Errorf("watching %s: no inotify watch is left; raise fs.inotify.max_user_watches", path)
	}
	added = wd > n.newest
	n.newest = max(wd, n.newest)
	return added, nil
}

// mayWatch is false in a container that is not privileged. inotify needs the
// right to read the device, which that container's cgroup denies even to root.
func mayWatch(path string) bool { return !errors.Is(unix.Access(path, unix.R_OK), unix.EPERM) }

// watchContainer watches the /dev/fuse that pid would open. The lookup asks
// no server, because the process's root may be a hung volume.
func (n *fuseNodes) watchContainer(pid int) (added bool, err error) {
	root, err := mount.Open(proc.Path(pid, "root"))
	if err != nil {
		return false, nil
	}
	defer root.Close()
	node, err := mount.Namespace{}.OpenWithoutServer(pid, root, "dev/fuse")
	if err != nil {
		return false, nil
	}
	defer node.Close()
	var st unix.Statx_t
	err = unix.Statx(int(node.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &st)
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return false, nil
	}
	return n.watch(mount.Namespace{}.PathOf(node))
}

// awaitClose returns after any events. All mean the same, an overflow of the queue included.
func (n *fuseNodes) awaitClose() error {
	var events [4096]byte
	if _, err := n.events.Read(events[:]); err != nil {
		return fmt.Errorf("watching /dev/fuse: %w", err)
	}
	n.closed.Store(true)
	return nil
}

// takeCloses is awaitClose without the wait. It reports whether there were any.
func (n *fuseNodes) takeCloses() (closed bool) {
	if raw, err := n.events.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only once we are stopping
			var events [4096]byte
			size, _ := unix.Read(int(fd), events[:])
			closed = size > 0
		})
	}
	if closed {
		n.closed.Store(true)
	}
	return closed
}

func (n *fuseNodes) closedSinceAsked() bool { return n.closed.Swap(false) }

func (n *fuseNodes) close() { _ = n.events.Close() }
