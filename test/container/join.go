package container

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// join moves this thread into a running container, as "kubectl exec" does.
func join(spec Spec) error {
	awaitByte()
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", spec.Join), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening the mount namespace of process %d: %w", spec.Join, err)
	}
	defer func() { _ = unix.Close(namespace) }()
	// The kernel refuses a thread that shares its root directory with others.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unsharing the root directory: %w", err)
	}
	if err := unix.Setns(namespace, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("joining the mount namespace of process %d: %w", spec.Join, err)
	}
	if !spec.Unshare {
		return nil
	}
	spec.pause(BeforeUnshare)
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("copying the mount namespace: %w", err)
	}
	return nil
}
