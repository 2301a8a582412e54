package server

import (
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// with lends a file's descriptor, which a Close meanwhile leaves open until use returns. Its
// number could otherwise go to another user's file. A file that is nil or closed gives os.ErrClosed.
func with(file *os.File, use func(fd int) error) (err error) {
	raw, invalid := file.SyscallConn()
	if invalid != nil || raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}

// closeAside does not wait, since a close makes a request.
func closeAside(files ...*os.File) {
	for _, file := range files {
		if file != nil {
			go func() { _ = file.Close() }()
		}
	}
}

func fileOf(fd int, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "a file in a volume"), nil
}

// linkOf leads to the very file, and no further even if that is a symbolic link.
func linkOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// reopen looks no name up, and checks the calling thread's access.
func reopen(file *os.File, flags int) (opened *os.File, err error) {
	err = with(file, func(fd int) (err error) {
		opened, err = fileOf(unix.Open(linkOf(fd), flags|unix.O_CLOEXEC, 0))
		return err
	})
	return opened, err
}

// beneath returns an O_PATH descriptor. It follows no link, and leaves neither the directory nor its mount.
func beneath(dir *os.File, unsafePath string) (found *os.File, err error) {
	if unsafePath == "." { // which needs no right to search it
		return reopen(dir, unix.O_PATH)
	}
	err = with(dir, func(fd int) (err error) {
		found, err = fileOf(unix.Openat2(fd, unsafePath, &unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
		}))
		return err
	})
	return found, err
}

func attrOf(fd, sync int) (fuse.Attr, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|sync, unix.STATX_BASIC_STATS, &st)
	return wire.Attr(&st), err
}

func statFile(file *os.File, sync int) (attr fuse.Attr, err error) {
	err = with(file, func(fd int) (err error) { attr, err = attrOf(fd, sync); return err })
	return attr, err
}

// name is where the kernel last knew a file to be, below the root of its mount.
type name struct {
	path string
	// marked is true if the kernel's text ended in deletedMark, which path is without.
	marked bool
	// gone is true if the file has been removed.
	gone bool
}

// deletedMark ends the name of a file that was removed, or merely failed to be looked up. A real name can end in it too.
const deletedMark = " (deleted)"

// nameOf takes a descriptor on a mount that is attached nowhere.
func nameOf(fd int, attr fuse.Attr) name {
	text, err := os.Readlink(linkOf(fd))
	text, marked := strings.CutSuffix(text, deletedMark)
	return name{path: path.Clean("./" + text), marked: marked, gone: err != nil || (marked && attr.Nlink == 0)}
}
