package watcher

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// fuseWatch notices FUSE daemons end, which changes no mount table.
//
// A close of /dev/fuse says that some daemon has gone, and a pidfd says which.
// Where the kernel names the filesystem behind a daemon's descriptor, we follow
// the daemon, and a close is a hint about the other filesystems only.
type fuseWatch struct {
	nodes *fuseNodes
	give  func(Hint)
	sweep pace.Signal
	fail  context.CancelCauseFunc

	census  proc.Census // owned by the sweep
	running sync.WaitGroup

	mu      sync.Mutex
	handles map[proc.FUSEHandle]uint64 // to the device that each serves
	exits   map[int]*os.File           // pidfds, by PID
	exited  bool                       // whether one has fired since the last sweep
}

func watchFUSE(ctx context.Context, watching func(), give func(Hint)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	nodes, err := newFUSENodes()
	if err != nil {
		return err
	}
	defer nodes.close()
	tables, err := openTables(ctx)
	if err != nil {
		return err
	}
	defer tables.close()

	ready := make(chan struct{})
	w := &fuseWatch{
		nodes: nodes, sweep: pace.NewSignal(), fail: fail,
		give:    func(h Hint) { <-ready; give(h) },
		handles: map[proc.FUSEHandle]uint64{}, exits: map[int]*os.File{},
	}
	if w.findDaemons(); ctx.Err() == nil {
		watching()
	}
	close(ready)

	w.running.Go(func() { w.followMounts(ctx, tables) })
	w.running.Go(func() { w.followCloses(ctx) })
	pace.Run(ctx, w.sweep, func() {
		w.dropClosed()
		if w.findDaemons() {
			w.hintUnfollowed() // a close there went unseen until now
		}
	})

	nodes.close()
	w.mu.Lock()
	for _, pidfd := range w.exits {
		_ = pidfd.Close()
	}
	w.mu.Unlock()
	w.running.Wait()
	return context.Cause(ctx)
}

// followMounts looks for new daemons when there may be a new mount.
func (w *fuseWatch) followMounts(ctx context.Context, tables *tables) {
	for ctx.Err() == nil {
		own, _, err := tables.wait(ctx, -1)
		if err != nil {
			w.fail(err)
		}
		if own {
			w.sweep.Send()
		}
	}
}

func (w *fuseWatch) followCloses(ctx context.Context) {
	for pace.Sleep(ctx, time.Millisecond) {
		if err := w.nodes.awaitClose(); err != nil {
			w.fail(err)
			return
		}
		w.hintUnfollowed()
		w.sweep.Send()
	}
}

func (w *fuseWatch) hintUnfollowed() { w.give(w.unfollowed()) }

func (w *fuseWatch) unfollowed() Hint {
	w.mu.Lock()
	defer w.mu.Unlock()
	return Hint{Kind: FUSEClosed, devices: slices.Sorted(maps.Values(w.handles)), allBut: true}
}

// ended gives the hint for a daemon's exit. It takes the close that came with it
// first, which would otherwise be a second hint about the same filesystems.
func (w *fuseWatch) ended(pid int) {
	var others Hint
	closed := w.nodes.takeCloses()
	if closed {
		others = w.unfollowed()
	}
	w.drop(func(h proc.FUSEHandle) bool { return h.PID == pid })
	if closed {
		w.give(others)
		w.sweep.Send()
	}
}

// findDaemons reads new processes. It reports whether it found another /dev/fuse to watch.
func (w *fuseWatch) findDaemons() (newNode bool) {
	watch := func(added bool, err error) {
		newNode = newNode || added
		if err != nil {
			w.fail(err)
		}
	}
	watch(w.nodes.watch("/dev/fuse"))
	_, err := w.census.Glance(func(pid int) (settled bool) {
		watch(w.nodes.watchContainer(pid))
		for _, handle := range proc.FUSEHandles(pid) {
			watch(w.nodes.watch(handle.Path()))
			settled = w.follow(handle) || settled
		}
		return settled
	})
	watch(false, err)
	return newNode
}

// follow starts to wait for the exit of handle's process, if its filesystem is known, or its close cannot be watched.
func (w *fuseWatch) follow(handle proc.FUSEHandle) bool {
	// The pidfd comes first: if the handle is still there afterwards, the PID was not reused.
	fd, err := unix.PidfdOpen(handle.PID, 0)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(fd, true) // so that Go's poller takes it
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	device, known := handle.Device()
	unwatched := !known && !mayWatch(handle.Path())

	w.mu.Lock()
	defer w.mu.Unlock()
	if known {
		w.handles[handle] = device
	}
	if (!known && !unwatched) || w.exits[handle.PID] != nil {
		_ = pidfd.Close()
		return known
	}
	w.exits[handle.PID] = pidfd
	w.running.Go(func() {
		err := awaitExit(pidfd)
		w.mu.Lock()
		delete(w.exits, handle.PID)
		w.exited = true
		w.mu.Unlock()
		_ = pidfd.Close()
		w.ended(handle.PID)
		if unwatched {
			w.give(w.unfollowed())
		}
		if err != nil {
			w.fail(err)
		}
	})
	return true
}

func awaitExit(pidfd *os.File) error {
	raw, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n != 0
			}
		}
	})
}

// dropClosed finds a process that closed its descriptor and lives on, as one
// that serves many filesystems does. It looks only if no exit explains the
// close, and so leaves to the poll one that closes just as another exits.
func (w *fuseWatch) dropClosed() {
	w.mu.Lock()
	var closed map[proc.FUSEHandle]uint64
	if w.nodes.closedSinceAsked() && !w.exited {
		closed = maps.Clone(w.handles)
	}
	w.exited = false
	w.mu.Unlock()
	maps.DeleteFunc(closed, func(h proc.FUSEHandle, was uint64) bool {
		now, known := h.Device()
		return known && now == was
	})
	w.drop(func(h proc.FUSEHandle) bool { _, ok := closed[h]; return ok })
}

// drop stops following some handles, and gives a hint about their filesystems.
func (w *fuseWatch) drop(which func(proc.FUSEHandle) bool) {
	var devices []uint64
	w.mu.Lock()
	for handle, device := range w.handles {
		if which(handle) {
			devices = append(devices, device)
			delete(w.handles, handle)
		}
	}
	w.mu.Unlock()
	if len(devices) > 0 {
		slices.Sort(devices)
		w.give(Hint{Kind: FUSEClosed, devices: devices})
	}
}
