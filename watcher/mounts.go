package watcher

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func mountSources() []source {
	return []source{
		{name: event.SourceMountTable, watch: watchMounts},
		{name: event.SourceFUSE, watch: watchFUSE},
	}
}

// A container's process appears some time after the mounts that herald it, so
// the hint to look for one is repeated at these bounds, doubling in between.
const (
	firstRepeat = 10 * time.Millisecond
	lastRepeat  = 6 * time.Second
)

// watchMounts follows our own table for volumes, and the node's for containers:
// a runtime mounts each one's root there, which a monitor in a pod does not see.
func watchMounts(ctx context.Context, watching func(), give func(Hint)) error {
	tables, err := openTables(ctx)
	if err != nil {
		return err
	}
	defer tables.close()
	watching()

	var repeat time.Duration // 0 when none is due
	var due time.Time
	for {
		timeout := time.Duration(-1)
		if repeat > 0 {
			timeout = max(time.Until(due), 0)
		}
		own, node, err := tables.wait(ctx, timeout)
		if err != nil || ctx.Err() != nil {
			return err
		}
		if own {
			give(Hint{Kind: MountsChanged})
		}
		if repeat > 0 && !time.Now().Before(due) {
			give(Hint{Kind: ContainersChanged})
			if repeat *= 2; repeat > lastRepeat {
				repeat = 0
			}
			due = time.Now().Add(repeat)
		}
		if (own || node) && repeat != firstRepeat {
			repeat, due = firstRepeat, time.Now().Add(firstRepeat)
		}
	}
}

// Changes that come closer together than calm are a storm, in which reports are up to longestPause apart.
const (
	calm         = 100 * time.Millisecond
	longestPause = 400 * time.Millisecond
)

// tables waits for mount tables to change. inotify accepts a watch on mountinfo
// but never fires; poll(2) reports POLLPRI for each mount, unmount and remount.
// The descriptors stay out of Go's poller, which would consume that report.
type tables struct {
	fds [3]unix.PollFd // cancellation, our table, the node's
	// changed is when wait last reported a change, and pause how long it then lets pass before the next.
	changed time.Time
	pause   time.Duration
	cancel  *os.File
	stop    func() bool
}

func openTables(ctx context.Context) (*tables, error) {
	cancel, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	own, err := unix.Open(mount.OwnTable, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		_ = unix.Close(cancel)
		return nil, &os.PathError{Op: "open", Path: mount.OwnTable, Err: err}
	}
	// Where process 1 may not be read, this is -1, which poll ignores. Containers are hidden there too.
	node, _ := unix.Open(mount.TableOf(1), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	t := &tables{cancel: os.NewFile(uintptr(cancel), "eventfd"), fds: [...]unix.PollFd{
		{Fd: int32(cancel), Events: unix.POLLIN},
		{Fd: int32(own), Events: unix.POLLPRI},
		{Fd: int32(node), Events: unix.POLLPRI},
	}}
	t.stop = context.AfterFunc(ctx, func() { _, _ = t.cancel.Write([]byte{1, 0, 0, 0, 0, 0, 0, 1}) })
	return t, nil
}

// wait returns when a table changes, the context ends or the timeout passes. A negative timeout never does.
//
// While changes keep coming it reports them less and less often, since each
// report wakes half the program and one says as much as many.
func (t *tables) wait(ctx context.Context, timeout time.Duration) (own, node bool, err error) {
	if rest := t.pause - time.Since(t.changed); rest > 0 {
		pace.Sleep(ctx, rest)
		timeout = max(timeout-rest, min(timeout, 0))
	}
	var limit *unix.Timespec
	if timeout >= 0 {
		limit = new(unix.NsecToTimespec(int64(timeout)))
	}
	if _, err := unix.Ppoll(t.fds[:], limit, nil); errors.Is(err, unix.EINTR) {
		return false, false, nil
	} else if err != nil {
		return false, false, os.NewSyscallError("poll", err)
	}
	if own, node = t.fds[1].Revents != 0, t.fds[2].Revents != 0; own || node {
		if time.Since(t.changed) > t.pause+calm {
			t.pause = 0
		} else {
			t.pause = min(2*t.pause+time.Millisecond, longestPause)
		}
		t.changed = time.Now()
	}
	return own, node, nil
}

func (t *tables) close() {
	t.stop()
	_ = t.cancel.Close()
	for _, table := range t.fds[1:] {
		_ = unix.Close(int(table.Fd))
	}
}
