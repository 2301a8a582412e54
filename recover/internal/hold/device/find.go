package device

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// Finder finds the descriptors through which a filesystem is served.
type Finder struct {
	Kernel Kernel

	mu      sync.Mutex // held for a whole search of /proc
	began   time.Time
	handles []proc.FUSEHandle
	devices map[uint64][]proc.FUSEHandle
}

// search reads every process. Callers that wait together share one reading.
func (f *Finder) search() ([]proc.FUSEHandle, map[uint64][]proc.FUSEHandle) {
	asked := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.began.After(asked) {
		f.began, f.devices = time.Now(), map[uint64][]proc.FUSEHandle{}
		f.handles = slices.DeleteFunc(proc.AllFUSEHandles(), func(h proc.FUSEHandle) bool { return h.PID == os.Getpid() })
		for _, handle := range f.handles {
			if device, known := handle.Device(); known && f.Kernel.Names {
				f.devices[device] = append(f.devices[device], handle)
			}
		}
	}
	return f.handles, f.devices
}

// Named returns the descriptors that the kernel says are the filesystem's. An old kernel says nothing.
func (f *Finder) Named(device uint64) []proc.FUSEHandle {
	if !f.Kernel.Names {
		return nil
	}
	_, devices := f.search()
	return devices[device]
}

var (
	errNotFound  = errors.New("no process that the monitor can see has its /dev/fuse open")
	errAmbiguous = errors.New("several busy connections could be its own")
)

// Find returns the descriptors of a filesystem whose daemon lives. ask must have that daemon answer one request.
func (f *Finder) Find(device uint64, ask func() error) (found []proc.FUSEHandle, err error) {
	if all, devices := f.search(); f.Kernel.Names {
		found = devices[device]
	} else {
		found, err = byWakeups(all, ask)
	}
	if err == nil && len(found) == 0 {
		err = errNotFound
	}
	return found, err
}

// A connection that is not the one must be woken in this many rounds in a row to be taken for it.
const leastRounds, mostRounds = 12, 200

// byWakeups finds a connection without reading from it. Each request wakes those who poll its connection, and
// since /dev/fuse is always writable, an edge-triggered epoll reports that even if the daemon has taken the request.
// So whatever is not woken while a request is answered is another connection.
func byWakeups(candidates []proc.FUSEHandle, ask func() error) ([]proc.FUSEHandle, error) {
	woken, done, err := watchWakeups(candidates)
	if err != nil {
		return nil, err
	}
	defer done()
	// quiet has those that were once not woken in as long a time without a request of ours.
	left, quiet := slices.Clone(candidates), map[proc.FUSEHandle]bool{}
	for round := 1; round <= mostRounds; round++ {
		woken()
		began := time.Now()
		if err := ask(); err != nil {
			return nil, err
		}
		took, byRequest := time.Since(began), woken()
		if left = slices.DeleteFunc(left, func(h proc.FUSEHandle) bool { return !byRequest[h] }); len(left) == 0 {
			return nil, nil
		}
		pause := unix.NsecToTimespec(int64(took))
		_ = unix.Nanosleep(&pause, nil)
		anyway := woken()
		for _, h := range left {
			quiet[h] = quiet[h] || !anyway[h]
		}
		busy := slices.ContainsFunc(left, func(h proc.FUSEHandle) bool { return !quiet[h] })
		if round >= leastRounds && (len(left) == 1 || (!busy && together(left, anyway))) {
			return left, nil
		}
	}
	if left = slices.DeleteFunc(left, func(h proc.FUSEHandle) bool { return !quiet[h] }); len(left) == 0 {
		return nil, errAmbiguous
	}
	return left, nil
}

// together reports whether all were woken or none, as descriptors of one connection are.
func together(handles []proc.FUSEHandle, woken map[proc.FUSEHandle]bool) bool {
	return !slices.ContainsFunc(handles, func(h proc.FUSEHandle) bool { return woken[h] != woken[handles[0]] })
}

// watchWakeups returns a function that says which were woken since its last call. An epoll
// goes on watching a file after our copy is closed, and does not keep it open.
func watchWakeups(handles []proc.FUSEHandle) (woken func() map[proc.FUSEHandle]bool, done func(), err error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, nil, os.NewSyscallError("epoll_create1", err)
	}
	var copies []int // all open at once, since an epoll takes a file only once under each number
	for i, handle := range handles {
		if fd, err := copyOf(handle); err == nil {
			copies = append(copies, fd)
			_ = unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLET, Fd: int32(i)})
		}
	}
	for _, fd := range copies {
		_ = unix.Close(fd)
	}
	events := make([]unix.EpollEvent, len(handles)+1)
	return func() map[proc.FUSEHandle]bool {
		count, _ := unix.EpollWait(epoll, events, 0) // without a wait no signal can interrupt it
		set := map[proc.FUSEHandle]bool{}
		for _, e := range events[:max(count, 0)] {
			set[handles[e.Fd]] = true
		}
		return set
	}, func() { _ = unix.Close(epoll) }, nil
}
