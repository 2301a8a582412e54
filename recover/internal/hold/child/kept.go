package child

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/device"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// decisionLimit is how long the monitor may take to say what becomes of a dead daemon's connection.
const decisionLimit = 10 * time.Second

// kept is one connection, up to the point where a server takes it over.
type kept struct {
	keeper     *keeper
	id         uint64
	filesystem uint64

	// checking is held while it is asked whether the daemon lives.
	checking sync.Mutex
	// held is the connection while it is Held, for the poll, which must not wait for mu.
	held atomic.Pointer[device.Connection]

	mu         sync.Mutex
	phase      server.Phase
	connection *device.Connection
	daemons    []*daemon
	server     *server.Server
}

func (k *kept) take(c Command) {
	connection, handles, err := k.find(c)
	if errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) || errors.Is(err, errMoved) {
		k.end("", "")
		return
	} else if err != nil {
		k.end(event.NoConnection, err.Error())
		return
	}
	k.mu.Lock()
	if k.phase == server.Ended {
		connection.Close()
	} else {
		k.connection, k.phase = connection, server.Held
		k.held.Store(connection)
		k.follow(handles)
	}
	k.mu.Unlock()
	k.checkDaemons()
}

var errMoved = errors.New("another filesystem is mounted there now")

func (k *kept) find(c Command) (*device.Connection, []proc.FUSEHandle, error) {
	owner := caller.Privileged(c.Filesystem.Owner.UID, c.Filesystem.Owner.GID)
	if err := owner.Do(func() error { return nil }); err != nil {
		return nil, nil, fmt.Errorf("acting as another user, which needs CAP_SETUID and CAP_SETGID: %w", err)
	}
	root := sync.OnceValues(func() (*os.File, error) {
		root, err := mount.Clone(c.Path)
		if err != nil {
			return nil, errMoved
		} else if found, _ := mount.DeviceOf(root); found != k.filesystem {
			return root, errMoved
		}
		return root, nil
	})
	var opened *os.File
	defer func() { _ = opened.Close() }() // nil is harmless
	ask := func() (err error) {
		if opened, err = root(); err != nil {
			return err
		}
		return owner.Do(func() error {
			if err := unix.Fstatfs(int(opened.Fd()), &unix.Statfs_t{}); errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
				return err
			}
			return nil // any other error is an answer
		})
	}
	handles, err := k.keeper.finder.Find(k.filesystem, ask)
	if err != nil {
		return nil, nil, errors.Join(err, ask()) // it is no news that a dead one has no daemon
	}
	connection, err := k.keeper.table.Take(handles)
	if err == nil && !connection.Serves(k.filesystem) {
		connection.Close()
		err = errMoved
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("copying the descriptor of %s: %w", proc.Describe(handles[0].PID), err), ask())
	}
	return connection, handles, nil
}

// follow watches the processes that have the connection. The caller holds mu.
func (k *kept) follow(handles []proc.FUSEHandle) {
	exact := true
	for _, handle := range handles {
		d := watchDaemon(handle, k.connection.Shares(handle), k.checkDaemons)
		k.daemons, exact = append(k.daemons, d), exact && d.exact
	}
	k.keeper.report(Report{ID: k.id, Status: server.Status{Phase: server.Held}, Daemon: handles[0].PID, Exact: exact})
}

// idle returns the connection while it is Held, and whether a daemon still has it open.
func (k *kept) idle() (connection *device.Connection, open bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.phase != server.Held {
		return nil, false
	}
	k.daemons = slices.DeleteFunc(k.daemons, (*daemon).gone)
	return k.connection, len(k.daemons) > 0
}

// checkDaemons notices the death of the last one. A daemon may have forked, or handed its descriptor on.
func (k *kept) checkDaemons() {
	k.checking.Lock()
	defer k.checking.Unlock()
	connection, open := k.idle()
	if connection == nil || open {
		return
	}
	heirs := k.keeper.finder.Named(k.filesystem)
	if connection.Queue() == device.Dropped {
		k.end("", "")
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.phase != server.Held:
	case len(heirs) > 0:
		k.follow(heirs)
	default:
		k.phase = server.Orphaned
		k.held.Store(nil)
		k.keeper.report(Report{ID: k.id, Status: server.Status{Phase: server.Orphaned}})
		time.AfterFunc(decisionLimit, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			if k.phase == server.Orphaned {
				k.close(event.HoldFailed, "the monitor did not act on the daemon's death in time")
			}
		})
	}
}

func (k *kept) wait(c Command) {
	if k.start(c) {
		for _, other := range k.keeper.all() {
			other.withServer(func(s *server.Server) { s.Suspend(k.filesystem) })
		}
	}
}

func (k *kept) start(c Command) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.phase != server.Orphaned {
		return false
	}
	root, err := mount.Open(proc.Path(os.Getppid(), "fd/"+strconv.Itoa(c.Root)))
	if err == nil {
		k.server, err = server.Start(k.connection, &k.keeper.finder, c.Filesystem, root, &k.keeper.node, func(status server.Status) {
			k.keeper.report(Report{ID: k.id, Status: status})
		})
	}
	switch {
	case errors.Is(err, server.ErrNotDead):
		k.close("", "")
	case errors.Is(err, server.ErrHandedOn):
		k.close(event.NoConnection, err.Error())
	case err != nil:
		k.close(event.HoldFailed, err.Error())
	default:
		k.phase = server.Waiting
	}
	return err == nil
}

func (k *kept) withServer(use func(*server.Server)) {
	k.mu.Lock()
	s := k.server
	k.mu.Unlock()
	if s != nil {
		use(s)
	}
}

func (k *kept) end(cause event.Cause, detail string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.close(cause, detail)
}

// close is end for a caller that holds mu.
func (k *kept) close(cause event.Cause, detail string) {
	was := k.phase
	k.held.Store(nil)
	if k.phase = server.Ended; was == server.Ended {
		return
	}
	if k.server != nil {
		k.server.End(cause, detail)
		return
	}
	if k.connection != nil {
		k.connection.Close()
	}
	for _, d := range k.daemons {
		d.stop()
	}
	k.keeper.report(Report{ID: k.id, Status: server.Status{Phase: server.Ended, Cause: cause, Detail: detail}})
}
