package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// fuseMounts lists the FUSE mounts of this namespace.
func fuseMounts() []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.FSType != "fuse" && !strings.HasPrefix(m.FSType, "fuse."), false
	})
	if err != nil {
		warn(fmt.Errorf("reading the mount table: %w", err))
	}
	return mounts
}

// abortFUSE frees processes that SIGKILL did not end. Killing a daemon aborts
// its connection, unless that daemon is itself stuck in a request.
func abortFUSE(inherited []*mountinfo.Info, tmp string) {
	connections := filepath.Join(tmp, "fusectl")
	_ = os.Mkdir(connections, 0o700)
	if err := unix.Mount("fusectl", connections, "fusectl", 0, ""); err == nil {
		defer func() { _ = unix.Unmount(connections, unix.MNT_DETACH) }()
	} else {
		connections = "/sys/fs/fuse/connections" // A user namespace cannot mount its own.
	}
	abortHeld(connections)
	for _, m := range fuseMounts() {
		if slices.ContainsFunc(inherited, func(old *mountinfo.Info) bool { return old.Minor == m.Minor }) {
			continue
		}
		if os.WriteFile(filepath.Join(connections, strconv.Itoa(m.Minor), "abort"), []byte("1"), 0) != nil {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_FORCE|unix.MNT_DETACH)
		}
	}
}

var connectionLine = regexp.MustCompile(`fuse_connection:\s+(\d+)`)

// abortHeld aborts the connections that the sandbox's threads serve. It finds
// those of detached mounts too, on kernels whose fdinfo names the connection.
func abortHeld(connections string) {
	infos, _ := filepath.Glob("/proc/[0-9]*/task/*/fdinfo/*")
	for _, path := range infos {
		info, _ := os.ReadFile(path)
		match := connectionLine.FindSubmatch(info)
		var pid, thread, fd int
		if _, err := fmt.Sscanf(path, "/proc/%d/task/%d/fdinfo/%d", &pid, &thread, &fd); err != nil || match == nil {
			continue
		}
		abort, err := os.OpenFile(filepath.Join(connections, string(match[1]), "abort"), os.O_WRONLY, 0)
		if err != nil {
			continue
		}
		// The number of a connection that has ended may be someone else's by now.
		if connected(thread, fd) {
			_, _ = abort.WriteString("1")
		}
		_ = abort.Close()
	}
}

// connected reports whether a thread's /dev/fuse descriptor still serves a filesystem.
func connected(thread, fd int) bool {
	const pidfdThread = unix.O_EXCL
	pidfd, err := unix.PidfdOpen(thread, pidfdThread)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(pidfd) }()
	device, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(device) }()
	poll := []unix.PollFd{{Fd: int32(device)}}
	_, err = unix.Poll(poll, 0)
	return err == nil && poll[0].Revents&unix.POLLERR == 0
}
