package statefile

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrLocked is what TryLock returns while another holds the lock. Callers tell
// it apart from a state directory that cannot be used.
var ErrLocked = errors.New("held by another process")

// Lock is an exclusive lock, which also ends with the process.
type Lock struct {
	path string

	mu   sync.Mutex
	file *os.File
}

// TryLock does not wait.
func TryLock(path string) (*Lock, error) {
	if err := prepare(path); err != nil {
		return nil, err
	}
	file, err := lockFile(path)
	if err != nil {
		return nil, err
	}
	l := &Lock{path: path, file: file}
	withKeepers(path, func(k *Keeper) { k.locks[l] = struct{}{} })
	return l, nil
}

// Renew takes the lock again if its file has been removed, since a lock on that
// keeps nobody out. It fails with ErrLocked if another process was quicker.
func (l *Lock) Renew() error {
	if err := prepare(l.path); err != nil {
		return err
	}
	return l.renew()
}

func (l *Lock) renew() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, err := l.file.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Stat(l.path); err == nil && os.SameFile(held, now) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	file, err := lockFile(l.path)
	if err != nil {
		return err
	}
	unlockFile(l.file)
	l.file = file
	return nil
}

// Unlock ends the lock.
func (l *Lock) Unlock() {
	withKeepers(l.path, func(k *Keeper) { delete(k.locks, l) })
	l.mu.Lock()
	defer l.mu.Unlock()
	unlockFile(l.file)
}

func lockFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

func unlockFile(file *os.File) {
	// Closing is not enough while a thread stuck in a mount, or a child
	// between fork and exec, shares the descriptor.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}
