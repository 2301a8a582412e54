package doctor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// instancesWanted is about what a monitor opens: one for each watched directory, and one for FUSE.
const instancesWanted = 8

type inotify struct {
	maxInstances, maxWatches string
	// err is why a trial failed. The kernel does not say how much of either limit is in use.
	err error
}

func readInotify() inotify {
	return inotify{
		maxInstances: readSetting("/proc/sys/fs/inotify/max_user_instances"),
		maxWatches:   readSetting("/proc/sys/fs/inotify/max_user_watches"),
		err:          tryInotify(),
	}
}

func tryInotify() error {
	for range instancesWanted {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("inotify_init", err)
		}
		defer func() { _ = unix.Close(fd) }()
		if _, err := unix.InotifyAddWatch(fd, "/proc", unix.IN_DELETE_SELF); err != nil {
			return os.NewSyscallError("inotify_add_watch", err)
		}
	}
	return nil
}

func (i inotify) assess() Finding {
	limits := fmt.Sprintf("the limits are %s instances and %s watches", i.maxInstances, i.maxWatches)
	if i.err == nil {
		return well("inotify", "there is room; "+limits)
	}
	return Finding{Warn, "inotify", fmt.Sprintf("%v; %s", i.err, limits),
		"moved sockets and dead FUSE daemons may be noticed only at the next poll",
		"raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"}
}
