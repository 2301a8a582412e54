package watcher

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
)

// Target is a mount to probe.
type Target struct {
	Path string
	// PID, if not 0, is the process in whose root Path lies.
	PID int
	// Device, if not 0, is the filesystem expected at Path.
	Device uint64
	// BlockBacked mounts are probed in place, where others are cloned.
	BlockBacked bool
}

// Usage is how full a filesystem is.
type Usage struct {
	TotalBytes, UsedBytes, AvailableBytes    int64
	TotalInodes, UsedInodes, AvailableInodes int64
}

// ErrMoved says that the mount to be probed is no longer at its path. Callers
// tell it apart to read the mount table again, rather than raise an alarm.
var ErrMoved = errors.New("the mount is no longer there")

// ProbeFunc asks the server behind a mount for a sign of life, and may block
// for as long as the server does. It calls released as soon as it no longer
// keeps the mount busy, if that is before it returns. The unix.Errno in its
// error decides the volume's reason; any other error leaves it unknown.
type ProbeFunc func(target Target, released func()) (Usage, error)

// Probe is a ProbeFunc that runs in this process. It reads nothing in the volume.
//
// A thread whose request a hung FUSE daemon has read cannot be killed. It keeps
// its process from ending, with all its locks and sockets, until the daemon
// answers or dies. A program that must be able to exit calls this in a child.
func Probe(target Target, released func()) (Usage, error) {
	root, cloned, err := target.open()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) {
		return Usage{}, ErrMoved
	} else if err != nil {
		return Usage{}, err
	}
	if cloned {
		released()
	}
	// For a clone this waits for an RCU grace period. It waits for the server only if
	// the mount has gone meanwhile, and the probe then counts as outstanding for longer.
	defer root.Close()
	if point, err := mount.StatFile(root); err != nil {
		return Usage{}, err
	} else if target.Device != 0 && point.Device != 0 && point.Device != target.Device {
		return Usage{}, ErrMoved
	}
	return ask(int(root.Fd()), target.BlockBacked)
}

// open prefers a clone, which cannot make an unmount fail. But a clone keeps
// its filesystem alive after the unmount, when a disk could be pulled from under it.
func (t Target) open() (root *os.File, cloned bool, err error) {
	if t.PID != 0 {
		top, err := mount.Open(proc.Path(t.PID, "root"))
		if err != nil {
			return nil, false, ErrMoved
		}
		defer top.Close()
		root, err = mount.OpenBeneath(top, t.Path)
		return root, false, err
	}
	if !t.BlockBacked {
		if root, err = mount.Clone(t.Path); err == nil {
			return root, true, nil
		}
	}
	root, err = mount.Open(t.Path) // cloning needs CAP_SYS_ADMIN and Linux 5.2
	return root, false, err
}

// ask uses calls that reach the server. A plain stat would be answered from the
// cache. statfs alone is not enough: FUSE fakes it for a user whom it refuses.
func ask(fd int, blockBacked bool) (Usage, error) {
	var st unix.Statx_t
	if err := uninterrupted(func() error {
		return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	}); err != nil {
		return Usage{}, os.NewSyscallError("statx", err)
	}
	if blockBacked {
		// An ext4 that has shut down still answers the other two calls from memory.
		if _, err := unix.Getxattr("/proc/self/fd/"+strconv.Itoa(fd), "user.csi-medic", nil); errors.Is(err, unix.EIO) {
			return Usage{}, os.NewSyscallError("getxattr", err)
		}
	}
	var fs unix.Statfs_t
	if err := uninterrupted(func() error { return unix.Fstatfs(fd, &fs) }); errors.Is(err, unix.ENOSYS) {
		return Usage{}, nil // an answer all the same
	} else if err != nil {
		return Usage{}, os.NewSyscallError("statfs", err)
	}
	return Usage{
		TotalBytes:      product(fs.Blocks, fs.Frsize),
		UsedBytes:       product(fs.Blocks-min(fs.Bfree, fs.Blocks), fs.Frsize),
		AvailableBytes:  product(fs.Bavail, fs.Frsize),
		TotalInodes:     product(fs.Files, 1),
		UsedInodes:      product(fs.Files-min(fs.Ffree, fs.Files), 1),
		AvailableInodes: product(fs.Ffree, 1),
	}, nil
}

// uninterrupted repeats a call that a signal to this process cut short.
func uninterrupted(call func() error) error {
	err := call()
	for tries := 0; errors.Is(err, unix.EINTR) && tries < 10; tries++ {
		err = call()
	}
	return err
}

// product saturates, since object stores and EFS report sizes of 8 EiB and more.
func product(count uint64, size int64) int64 {
	const most = 1<<63 - 1
	if size <= 0 {
		return 0
	}
	if count > uint64(most/size) {
		return most
	}
	return int64(count) * size
}
