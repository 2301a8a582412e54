package socket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Listener is a net.Listener at a path.
type Listener struct {
	*net.UnixListener
	path string
	// handle is an O_PATH descriptor of the socket's file, which file describes.
	handle *os.File
	file   fs.FileInfo
	// closed means that the inode is free, and that a successor's socket may have its number.
	closed  atomic.Bool
	closing sync.Once
}

// Listen listens at path, in place of a dead socket or a link if one lies there.
func Listen(path string, access Access) (*Listener, error) {
	leftover, err := inspect(path)
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", path, err)
	}
	l, err := listen(path, ".", access, leftover)
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", path, err)
	}
	return l, nil
}

// listen binds to a temporary name that begins with prefix, and then gives the socket its path.
func listen(path, prefix string, access Access, replace bool) (*Listener, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	// By way of the descriptor, the temporary name fits sun_path however long the directory's is.
	temp := fmt.Sprintf("/proc/self/fd/%d/%s%s", dir.Fd(), prefix, rand.Text())
	bound, err := (&net.ListenConfig{Control: denyAll}).Listen(context.Background(), "unix", temp)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(temp) }()
	l := &Listener{UnixListener: bound.(*net.UnixListener), path: path}
	l.SetUnlinkOnClose(false)
	if err := l.publish(temp, access, replace); err != nil {
		_, _ = bound.Close(), l.handle.Close()
		return nil, err
	}
	return l, nil
}

// denyAll makes bind create the file with no permissions: Linux takes them from the socket's own inode.
func denyAll(_, _ string, conn syscall.RawConn) (err error) {
	controlErr := conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0) })
	return errors.Join(controlErr, err)
}

func (l *Listener) publish(temp string, access Access, replace bool) (err error) {
	if l.handle, err = os.OpenFile(temp, unix.O_PATH|unix.O_NOFOLLOW, 0); err != nil {
		return err
	}
	if l.file, err = l.handle.Stat(); err != nil {
		return err
	}
	if l.file.Mode() != fs.ModeSocket {
		return errors.New("another process replaced the socket while it was being made")
	}
	if err := access.apply(l.handle); err != nil {
		return err
	}
	if replace {
		return os.Rename(temp, l.path)
	}
	// Unlike rename, link loses to whoever took the path since it was inspected.
	if err = os.Link(temp, l.path); errors.Is(err, fs.ErrExist) {
		return errInUse
	}
	return err
}

// Addr returns the path, rather than the temporary name that the socket was bound to.
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: l.path} }

// InPlace reports whether the path still leads to this open listener.
func (l *Listener) InPlace() bool { return l.isAt(l.path) }

func (l *Listener) isAt(path string) bool {
	file, err := os.Lstat(path)
	return err == nil && l.is(file)
}

func (l *Listener) is(file fs.FileInfo) bool { return !l.closed.Load() && os.SameFile(file, l.file) }

// SetAccess changes who may connect from now on.
func (l *Listener) SetAccess(access Access) error {
	file, err := os.Lstat(l.path)
	switch {
	case err != nil:
	case !l.is(file):
		err = errInUse
	case AccessOf(file) != access:
		err = access.apply(l.handle)
	}
	if err != nil {
		return fmt.Errorf("changing who may connect to %s: %w", l.path, err)
	}
	return nil
}

// LeaveLink puts a link to target in the socket's place, in one step, unless
// something else has taken the path. The listener stays open until Close.
func (l *Listener) LeaveLink(target string) error {
	if file, err := os.Lstat(l.path); err == nil && !l.is(file) {
		return nil
	}
	if err := renameio.Symlink(target, l.path); err != nil {
		return fmt.Errorf("leaving a link at %s: %w", l.path, err)
	}
	return nil
}

// Close stops listening, and removes the path if it still leads here. A second call does nothing.
func (l *Listener) Close() (err error) {
	l.closing.Do(func() {
		err = removeIf(l.path, l.isAt)
		l.closed.Store(true)
		err = errors.Join(err, l.UnixListener.Close(), l.handle.Close())
	})
	return err
}
