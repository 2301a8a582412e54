package watcher

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

// Usage is what a mount says of itself: how full its filesystem is, and what its root is like.
type Usage struct {
	TotalBytes, UsedBytes, AvailableBytes    int64
	TotalInodes, UsedInodes, AvailableInodes int64
	// Root is zero if the probe did not look.
	Root Root
}

// Root describes the directory or file that is mounted.
type Root struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
	// Mode is as stat(2) gives it, with the type.
	Mode uint32 `json:"mode"`
	// Unlinked is true for a directory that has lost its name, and answers all the same.
	Unlinked bool `json:"-"`
}

// ErrMoved says that the mount to be probed is no longer at its path. Callers
// tell it apart to read the mount table again, rather than raise an alarm.
var ErrMoved = errors.New("the mount is no longer there")

// ErrDeleted says that the server answers, and that what is mounted no longer exists there.
var ErrDeleted = errors.New("what is mounted has been deleted")

// ProbeFunc asks the server behind a mount for a sign of life, and may block
// for as long as the server does. It calls released as soon as it no longer
// keeps the mount busy, if that is before it returns. The unix.Errno in its
// error decides the volume's reason; any other error leaves it unknown.
type ProbeFunc func(target Target, released func()) (Usage, error)

// Probe is a ProbeFunc that runs in this process. It reads nothing in the volume but Target.File.
//
// A thread whose request a hung FUSE daemon has read cannot be killed. It keeps
// its process from ending, with all its locks and sockets, until the daemon
// answers or dies. A program that must be able to exit calls this in a child.
func Probe(target Target, released func()) (usage Usage, err error) {
	root, cloned, err := target.open()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ELOOP) {
		return Usage{}, ErrMoved
	} else if err != nil {
		return Usage{}, err
	}
	if cloned {
		released()
		// Closing a clone waits for an RCU grace period, and for the server if the mount has gone meanwhile. The answer does not.
		defer func() { go root.Close() }()
	} else {
		defer root.Close()
	}
	if err := target.confirm(root, cloned); err != nil {
		return Usage{}, err
	}
	do := func() (err error) {
		if target.File == "" {
			usage, err = ask(root, target.BlockBacked)
			return err
		}
		read, err := readByte(root, target.File)
		if read {
			usage.Root.Mode = unix.S_IFREG
		}
		return err
	}
	if target.User == (User{}) {
		err = do()
	} else {
		err = mount.AsUser(target.User.UID, target.User.GID, do)
	}
	if err != nil || usage.Root.Mode&unix.S_IFMT != unix.S_IFDIR {
		return usage, err
	}
	// A local filesystem goes on answering for a directory that has been removed.
	name, _ := os.Readlink(mount.Namespace{}.PathOf(root))
	usage.Root.Unlinked = strings.HasSuffix(name, " (deleted)") && (cloned || !strings.HasSuffix(target.Path, " (deleted)"))
	return usage, nil
}

// ask uses calls that reach the server. A plain stat would be answered from the
// cache. statfs alone is not enough: FUSE fakes it for a user whom it refuses.
func ask(root *os.File, blockBacked bool) (Usage, error) {
	fd := int(root.Fd())
	var st unix.Statx_t
	if err := uninterrupted(func() error {
		return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &st)
	}); err != nil {
		return Usage{}, rootError("statx", err)
	}
	if blockBacked {
		// An ext4 that has shut down still answers the other two calls from memory.
		if _, err := unix.Getxattr(mount.Namespace{}.PathOf(root), "user.csi-medic", nil); errors.Is(err, unix.EIO) {
			return Usage{}, os.NewSyscallError("getxattr", err)
		}
	}
	var fs unix.Statfs_t
	// ENOSYS is an answer all the same.
	if err := uninterrupted(func() error { return unix.Fstatfs(fd, &fs) }); err != nil && !errors.Is(err, unix.ENOSYS) {
		return Usage{}, rootError("statfs", err)
	}
	return Usage{
		TotalBytes:      product(fs.Blocks, fs.Frsize),
		UsedBytes:       product(fs.Blocks-min(fs.Bfree, fs.Blocks), fs.Frsize),
		AvailableBytes:  product(fs.Bavail, fs.Frsize),
		TotalInodes:     product(fs.Files, 1),
		UsedInodes:      product(fs.Files-min(fs.Ffree, fs.Files), 1),
		AvailableInodes: product(fs.Ffree, 1),
		Root:            Root{UID: st.Uid, GID: st.Gid, Mode: uint32(st.Mode)},
	}, nil
}

// rootError is for a call on a descriptor, where ENOENT can only be the server's.
func rootError(call string, err error) error {
	if errors.Is(err, unix.ENOENT) {
		return ErrDeleted
	}
	return os.NewSyscallError(call, err)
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
