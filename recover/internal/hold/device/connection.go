package device

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// Connection keeps a FUSE connection up. While the daemon lives it is neither read nor
// polled with a wait, so the daemon's requests cost what they did.
type Connection struct {
	table *Table
	// The table's thread alone uses these. There are no descriptors after Close.
	fds    []int
	reader Reader
}

// Reader gets a connection's requests on the table's thread, and must not block.
type Reader struct {
	Request func(message []byte)
	// Ended is called with nil when the kernel has dropped the connection.
	Ended func(error)
}

// Take copies a daemon's descriptors, which must all be of one connection.
//
// The kernel fails the requests that were read through a descriptor when that is closed for the last
// time. A copy puts this off, which is of use only where they can be sent again. Elsewhere we keep a clone.
func (t *Table) Take(handles []proc.FUSEHandle) (*Connection, error) {
	c := &Connection{table: t}
	return c, t.do(func() (err error) {
		for _, handle := range handles {
			var fd int
			if fd, err = copyOf(handle); err != nil {
				continue // another process may still have it
			}
			if !t.kernel.Resends {
				defer func() { _ = unix.Close(fd) }()
				return c.addClone(fd)
			}
			c.fds = append(c.fds, fd)
		}
		if len(c.fds) > 0 {
			return nil
		}
		return err
	})
}

// descriptorOf returns the very file that a process has open.
func descriptorOf(pid, number int) (int, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	fd, err := unix.PidfdGetfd(pidfd, number, 0)
	return fd, os.NewSyscallError("pidfd_getfd", err)
}

func copyOf(handle proc.FUSEHandle) (int, error) {
	fd, err := descriptorOf(handle.PID, handle.FD)
	if err != nil {
		return 0, err
	}
	if link, _ := os.Readlink(fmt.Sprint("/proc/thread-self/fd/", fd)); link != "/dev/fuse" {
		_ = unix.Close(fd)
		return 0, errors.New("the daemon has closed its descriptor")
	}
	return fd, nil
}

func (c *Connection) addClone(of int) error {
	const ioctlClone = 0x8004e500 // FUSE_DEV_IOC_CLONE
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	if err := unix.IoctlSetPointerInt(fd, ioctlClone, of); err != nil {
		_ = unix.Close(fd)
		return os.NewSyscallError("FUSE_DEV_IOC_CLONE", err)
	}
	c.fds = []int{fd}
	return nil
}

// Serves reports false if the kernel says that the connection is another filesystem's.
func (c *Connection) Serves(device uint64) bool {
	return !c.table.kernel.Names || c.table.do(func() error {
		if slices.ContainsFunc(c.fds, func(fd int) bool {
			named, known := proc.FUSEHandle{PID: c.table.thread, FD: fd}.Device()
			return !known || named != device
		}) {
			return unix.EXDEV
		}
		return nil
	}) == nil
}

// Queue is what waits on a connection.
type Queue int

// The states of a queue.
const (
	Empty   Queue = iota
	Unread        // a request waits to be read
	Dropped       // the filesystem is gone, or the connection was aborted or closed
)

// Queue does not wait.
func (c *Connection) Queue() Queue { return c.table.Queues([]*Connection{c})[0] }

// Queues is Connection.Queue for many, in one system call.
func (t *Table) Queues(connections []*Connection) []Queue {
	polled := make([]unix.PollFd, len(connections))
	_ = t.do(func() error {
		for i, c := range connections {
			if polled[i] = (unix.PollFd{Fd: -1, Events: unix.POLLIN}); len(c.fds) > 0 {
				polled[i].Fd = int32(c.fds[0])
			}
		}
		for {
			if _, err := unix.Poll(polled, 0); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	})
	queues := make([]Queue, len(polled))
	for i, p := range polled {
		if p.Fd < 0 || p.Revents&unix.POLLERR != 0 {
			queues[i] = Dropped
		} else if p.Revents&unix.POLLIN != 0 {
			queues[i] = Unread
		}
	}
	return queues
}

// Shares returns a check of whether a process still has the file that Take copied. It returns nil
// if that cannot be told: for a clone, or on a kernel without kcmp(2).
func (c *Connection) Shares(handle proc.FUSEHandle) (still func() bool) {
	const kcmpFile = 0
	same := func(fd int) bool {
		order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(c.table.thread), uintptr(handle.PID), kcmpFile, uintptr(fd), uintptr(handle.FD), 0)
		return errno == 0 && order == 0
	}
	_ = c.table.do(func() error {
		if i := slices.IndexFunc(c.fds, same); i >= 0 {
			fd := c.fds[i]
			still = func() bool { return same(fd) }
		}
		return nil
	})
	return still
}

// Read starts to take the requests, those that the daemon left unanswered first. The daemon must be
// dead: it would lose its requests, and the flag that is set here is shared with it.
func (c *Connection) Read(reader Reader) error {
	t := c.table
	return t.do(func() error {
		if len(c.fds) == 0 {
			return os.ErrClosed
		}
		fd := c.fds[0]
		if t.kernel.Resends {
			if _, err := unix.Write(fd, wire.Resend()); err != nil {
				return os.NewSyscallError("FUSE_NOTIFY_RESEND", err)
			}
		}
		c.reader, t.readers[int32(fd)] = reader, c
		return errors.Join(unix.SetNonblock(fd, true), t.watch(fd))
	})
}

// Write sends a message, and then calls sent if that is not nil. It does not wait.
func (c *Connection) Write(parts [][]byte, sent func()) {
	c.table.post(func() {
		if len(c.fds) > 0 {
			_, _ = unix.Writev(c.fds[0], parts) // the kernel fails a request whose answer it refuses
		}
		if sent != nil {
			sent()
		}
	})
}

// Close lets go. If the daemon is dead, every call that waits fails, and so does each later one.
func (c *Connection) Close() { _ = c.table.do(func() error { c.close(); return nil }) }

func (c *Connection) close() {
	for _, fd := range c.fds {
		if c.table.readers[int32(fd)] != nil {
			_ = unix.EpollCtl(c.table.epoll, unix.EPOLL_CTL_DEL, fd, nil)
			delete(c.table.readers, int32(fd))
		}
		_ = unix.Close(fd)
	}
	c.fds = nil
}
