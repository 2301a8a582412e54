package server

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/watcher"
)

// successor is the volume's new mount.
type successor struct {
	// root is a clone, which keeps no mount of kubelet's busy and has none below it.
	root     *os.File
	device   uint64
	owner    caller.Identity
	subPaths []string
	// serial counts the mounts that the connection has been answered from.
	serial int
	// dead is true once its own daemon is known to have died.
	dead atomic.Bool

	// since is less than the number of each handle that is opened in this mount, and more than those of earlier mounts.
	since uint64
}

var errMountGone = errors.New("the filesystem is no longer mounted there")

func openSuccessor(path string, device uint64, owner watcher.User, subPaths []string) (*successor, error) {
	root, err := mount.Clone(path)
	if err != nil {
		return nil, errMountGone
	}
	if found, _ := mount.DeviceOf(root); found != device {
		err = errMountGone
	} else {
		err = mount.Restrict(root, "nosuid,nodev,relatime", mount.Private)
	}
	if err != nil {
		closeAside(root)
		return nil, err
	}
	return &successor{root: root, device: device, owner: caller.Privileged(owner.UID, owner.GID), subPaths: subPaths}, nil
}

// answers tells a daemon's own ENOTCONN, as for a server that it has lost, from that of its death.
func (s *successor) answers() bool {
	return !s.dead.Load() && s.owner.Do(func() error {
		return with(s.root, func(fd int) error { return unix.Fstatfs(fd, &unix.Statfs_t{}) })
	}) == nil && !s.dead.Load()
}

// close takes nil too.
func (s *successor) close() {
	if s != nil {
		closeAside(s.root)
	}
}

// find returns an O_PATH descriptor of what the caller could reach. Kubelet walked to
// a container's subPath for it, so the directories above that need not be open to it.
func (s *successor) find(unsafePath string, who caller.Identity) (found *os.File, err error) {
	top, rest := ".", unsafePath
	for _, subPath := range s.subPaths {
		if below, ok := within(subPath, unsafePath); ok && subPath != "." && (top == "." || len(subPath) > len(top)) {
			top, rest = subPath, below
		}
	}
	start := s.root
	if top != "." {
		if err := s.owner.Do(func() (err error) { start, err = beneath(s.root, top); return err }); err != nil {
			return nil, staleIfGone(err)
		}
		defer start.Close()
	}
	err = who.Do(func() (err error) { found, err = beneath(start, rest); return err })
	return found, staleIfGone(err)
}

// staleIfGone is for the path of a node, which the kernel believes to exist.
func staleIfGone(err error) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV) {
		return unix.ESTALE
	}
	return err
}

// within is mount.Below for paths that are relative to the volume's root.
func within(dir, path string) (string, bool) {
	if dir == "." {
		return path, true
	}
	return mount.Below("/"+dir, "/"+path)
}

// saysNothing reports whether an error is about the new mount as a whole, or about us, and so not about one file.
func saysNothing(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) || errors.Is(err, os.ErrClosed) || errors.Is(err, unix.EINTR)
}
