package mount

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// NewFUSE returns a FUSE filesystem that is attached nowhere, and its connection. kind is S_IFDIR or S_IFREG.
func NewFUSE(source string, kind uint32) (connection, root *os.File, err error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if connection, err = newFile("open", "/dev/fuse", fd, err); err != nil {
		return nil, nil, err
	}
	if root, err = mountFUSE(map[string]string{
		"source": source, "fd": strconv.Itoa(fd), "rootmode": fmt.Sprintf("%o", kind), "user_id": "0", "group_id": "0",
	}); err != nil {
		_ = connection.Close()
		return nil, nil, err
	}
	return connection, root, nil
}

func mountFUSE(options map[string]string) (*os.File, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen", err)
	}
	defer func() { _ = unix.Close(config) }()
	err = unix.FsconfigSetFlag(config, "allow_other")
	for key, value := range options {
		if err == nil {
			err = unix.FsconfigSetString(config, key, value)
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return nil, os.NewSyscallError("fsconfig", err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	return newFile("fsmount", options["source"], fd, err)
}

// NewPlaceholder returns a placeholder that is attached nowhere, to take the place of a directory or of a file.
func NewPlaceholder(label string, dir bool) (*os.File, error) {
	kind := uint32(unix.S_IFREG)
	if dir {
		kind = unix.S_IFDIR
	}
	connection, root, err := NewFUSE(placeholderPrefix+label, kind)
	_ = connection.Close() // nil is harmless
	return root, err
}
