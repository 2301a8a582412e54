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

// byWakeups relies on this: whatever is not woken while a request is answered is another connection.
func byWakeups(candidates []proc.FUSEHandle, ask func() error) ([]proc.FUSEHandle, error) {
	w, err := watchWakeups(candidates)
	if err != nil {
		return nil, err
	}
	defer w.close()
	// quiet has those that were once not woken in as long a time without a request of ours.
	left, quiet := slices.Clone(candidates), map[proc.FUSEHandle]bool{}
	for round := 1; round <= mostRounds; round++ {
		w.woken()
		began := time.Now()
		if err := ask(); err != nil {
			return nil, err
		}
		took, byRequest := time.Since(began), w.woken()
		if left = slices.DeleteFunc(left, func(h proc.FUSEHandle) bool { return !byRequest[h] }); len(left) == 0 {
			return nil, nil
		}
		pause := unix.NsecToTimespec(int64(took))
		_ = unix.Nanosleep(&pause, nil)
		anyway := w.woken()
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
