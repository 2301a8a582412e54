package device

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// wakeups tells connections apart without reading from them. Each request wakes all who poll its connection, and
// since /dev/fuse is always writable, an edge-triggered epoll reports that even if the daemon has taken the request.
type wakeups struct {
	epoll   int
	handles []proc.FUSEHandle
	events  []unix.EpollEvent
}

// watchWakeups closes its copies at once. An epoll goes on watching a file, and does not keep it open.
func watchWakeups(handles []proc.FUSEHandle) (*wakeups, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	w := &wakeups{epoll: epoll, events: make([]unix.EpollEvent, len(handles)+1)}
	for _, handle := range handles {
		if fd, err := copyOf(handle); err == nil {
			defer func() { _ = unix.Close(fd) }() // all are open at once, since an epoll takes a file only once under each number
			_ = w.add(epoll, fd, handle)
		}
	}
	return w, nil
}

// add takes the numbers that the calling thread has for the epoll and for the handle's file.
func (w *wakeups) add(epoll, fd int, as proc.FUSEHandle) error {
	w.handles = append(w.handles, as)
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLET, Fd: int32(len(w.handles) - 1)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &event))
}

// ours stands for the connection that is given to addOurs.
var ours = proc.FUSEHandle{PID: -1}

func (w *wakeups) addOurs(c *Connection) error {
	return c.table.do(func() error {
		if len(c.fds) == 0 {
			return os.ErrClosed
		}
		epoll, err := descriptorOf(os.Getpid(), w.epoll)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(epoll) }()
		return w.add(epoll, c.fds[0], ours)
	})
}

// woken returns those that were since its last call. The first call returns all.
func (w *wakeups) woken() map[proc.FUSEHandle]bool {
	count, _ := unix.EpollWait(w.epoll, w.events, 0) // without a wait no signal can interrupt it
	set := map[proc.FUSEHandle]bool{}
	for _, e := range w.events[:max(count, 0)] {
		set[w.handles[e.Fd]] = true
	}
	return set
}

func (w *wakeups) close() { _ = unix.Close(w.epoll) }
