package socket

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// Access says who may connect to a socket.
type Access struct {
	// Mode holds the permission bits. Connecting takes write permission.
	Mode     fs.FileMode
	UID, GID int
}

// Private returns the access that admits only this process's user.
func Private() Access { return Access{Mode: 0o600, UID: os.Geteuid(), GID: os.Getegid()} }

// AccessOf returns the access to a file that was described by package os.
func AccessOf(file fs.FileInfo) Access {
	stat := file.Sys().(*syscall.Stat_t)
	return Access{Mode: file.Mode().Perm(), UID: int(stat.Uid), GID: int(stat.Gid)}
}

// apply closes the file to everyone first, so that no new owner meets the old mode.
// It goes by the descriptor, since another's file may have taken the name.
func (a Access) apply(file *os.File) error {
	path := fmt.Sprintf("/proc/self/fd/%d", file.Fd()) // fchmod refuses an O_PATH descriptor
	if err := os.Chmod(path, 0); err != nil {
		return err
	}
	if err := os.Chown(path, a.UID, a.GID); err != nil {
		return err
	}
	return os.Chmod(path, a.Mode)
}
