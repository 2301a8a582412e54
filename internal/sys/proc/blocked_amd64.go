package proc

import "golang.org/x/sys/unix"

// These calls are older than the ones that every architecture has.
const legacyOpen = unix.SYS_OPEN

func legacyChanges() []int {
	return []int{
		unix.SYS_CREAT, unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_UNLINK, unix.SYS_RMDIR, unix.SYS_MKDIR, unix.SYS_LINK, unix.SYS_SYMLINK,
	}
}
