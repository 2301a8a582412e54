package proc

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// CountUsers counts the descriptors and working directories of these processes
// that lie on one of the given mounts. The caller must hold those mounts open,
// or their IDs may have gone to others.
func CountUsers(pids, mountIDs []int) (openFiles, workingDirs int) {
	uses := func(link string) bool {
		st, ok := statLink(link)
		return ok && slices.Contains(mountIDs, int(st.Mnt_id))
	}
	for _, pid := range pids {
		if uses(Path(pid, "cwd")) {
			workingDirs++
		}
		fds, _ := numbered(Path(pid, "fd"), -1)
		for _, fd := range fds {
			value := field(read(pid, "fdinfo/"+strconv.Itoa(fd)), "mnt_id")
			if id, err := strconv.Atoi(value); err == nil && slices.Contains(mountIDs, id) {
				openFiles++
			}
		}
	}
	return openFiles, workingDirs
}

// statLink describes the file behind a link in /proc without asking its server.
func statLink(link string) (st unix.Statx_t, ok bool) {
	err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, 0, &st)
	return st, err == nil
}
