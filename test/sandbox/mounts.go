package sandbox

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// isolate sets up the new mount namespace and returns its temporary directory.
func isolate() (string, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return "", fmt.Errorf("cutting mount propagation: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return "", fmt.Errorf("mounting /proc: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""); err != nil {
		return "", fmt.Errorf("sharing mounts: %w", err)
	}
	// Not TMPDIR, which may leave too little of the 108 bytes of a socket's
	// path. Not /tmp itself either, which often holds the test binary.
	tmp, err := os.MkdirTemp("/tmp", "sb")
	if err != nil {
		return "", fmt.Errorf("making a temporary directory: %w", err)
	}
	if err := unix.Mount("sandbox", tmp, "tmpfs", 0, ""); err != nil {
		removeTemp(tmp)
		return "", fmt.Errorf("mounting a tmpfs on %s: %w", tmp, err)
	}
	return tmp, nil
}

func removeTemp(tmp string) {
	_ = unix.Unmount(tmp, unix.MNT_DETACH) // If it matters, Remove fails too.
	if err := os.Remove(tmp); err != nil {
		warn(err)
	}
}
