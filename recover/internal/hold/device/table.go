package device

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// Table is a thread with a table of descriptors of its own, which lasts as long as the process.
//
// A thread that waits for a FUSE daemon can outlive SIGKILL, and keeps its table open. If that held
// connections, their callers would wait for good. This thread touches no volume, so it always ends.
type Table struct {
	kernel Kernel
	thread int
	// wake is an eventfd, and has the same number in both tables. posted takes its place while no connection is read.
	wake   int
	posted pace.Signal

	mu    sync.Mutex
	calls []func()

	// The thread alone uses these.
	epoll   int
	readers map[int32]*Connection
	buffer  []byte
}

// NewTable must be called before the process opens anything in a volume, since the thread starts with a copy of all.
func NewTable(kernel Kernel) (*Table, error) {
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	// Any thread may wake Go's poller, so its descriptors must be in the copy. The first timer makes them.
	time.Sleep(time.Nanosecond)
	t := &Table{kernel: kernel, wake: wake, posted: pace.NewSignal(), readers: map[int32]*Connection{}}
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		t.thread = unix.Gettid()
		err := os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_FILES))
		if err == nil {
			t.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
			err = os.NewSyscallError("epoll", cmp.Or(err, t.watch(wake)))
		}
		if started <- err; err == nil {
			t.run()
		}
	}()
	return t, <-started
}

func (t *Table) watch(fd int) error {
	return unix.EpollCtl(t.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

// post has the thread make a call, after those posted before it.
func (t *Table) post(call func()) {
	t.mu.Lock()
	t.calls = append(t.calls, call)
	first := len(t.calls) == 1
	t.mu.Unlock()
	if first {
		t.posted.Send()
		_, _ = unix.Write(t.wake, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // the counter is emptied long before it is full
	}
}

// do is post, and waits for the call.
func (t *Table) do(call func() error) error {
	done := make(chan error, 1)
	t.post(func() { done <- call() })
	return <-done
}

func (t *Table) run() {
	events := make([]unix.EpollEvent, 64)
	for {
		if len(t.readers) == 0 { // Go's runtime looks in on a thread in a system call some fifty times before it lets it be
			<-t.posted
			t.makeCalls()
			continue
		}
		count, _ := unix.EpollWait(t.epoll, events, -1) // it fails only for a signal
		for _, e := range events[:max(count, 0)] {
			if int(e.Fd) == t.wake {
				t.makeCalls()
			} else if c := t.readers[e.Fd]; c != nil {
				t.read(c)
			}
		}
	}
}

func (t *Table) makeCalls() {
	var counter [8]byte
	_, _ = unix.Read(t.wake, counter[:])
	t.mu.Lock()
	calls := t.calls
	t.calls = nil
	t.mu.Unlock()
	for _, call := range calls {
		call()
	}
}

// headroom is for what precedes a write's data.
const headroom = 8 << 10

func (t *Table) read(c *Connection) {
	size, err := unix.Read(c.fds[0], t.buffer)
	switch {
	case err == nil:
		c.reader.Request(append([]byte(nil), t.buffer[:size]...))
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOENT): // the last for a request that was taken back
	case errors.Is(err, unix.EINVAL) && len(t.buffer) < wire.MaxData: // it must hold the largest write that the daemon had allowed
		t.buffer = make([]byte, max(2*(len(t.buffer)-headroom), 128<<10)+headroom)
	case errors.Is(err, unix.ENODEV), errors.Is(err, unix.ECONNABORTED):
		c.close()
		c.reader.Ended(nil)
	default:
		c.close()
		c.reader.Ended(os.NewSyscallError("reading /dev/fuse", err))
	}
}
