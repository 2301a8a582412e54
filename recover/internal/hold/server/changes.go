package server

import (
	"cmp"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

func (c call) make() ([]byte, error) {
	return c.inDirectory(func(dir int) error {
		switch kind := c.Mode & unix.S_IFMT; {
		case c.Op == wire.Mkdir:
			return unix.Mkdirat(dir, c.Name, c.Mode&^unix.S_IFMT)
		case c.Op == wire.Symlink:
			return unix.Symlinkat(c.Text, dir, c.Name)
		case kind == unix.S_IFCHR, kind == unix.S_IFBLK:
			return unix.EPERM
		default:
			return unix.Mknodat(dir, c.Name, c.Mode, 0)
		}
	})
}

// other returns an O_PATH descriptor of the request's second node.
func (c call) other() (*node, *os.File, error) {
	n := c.nodes.get(c.Other)
	if n == nil {
		return nil, nil, errLost
	}
	found, err := n.reach(c.from, c.who)
	return n, found, err
}

func (c call) link() ([]byte, error) {
	_, file, err := c.other()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return c.inDirectory(func(dir int) error {
		return with(file, func(fd int) error { return unix.Linkat(unix.AT_FDCWD, linkOf(fd), dir, c.Name, unix.AT_SYMLINK_FOLLOW) })
	})
}

func (c call) remove() error {
	return c.onNode(func(dir int) error {
		child, err := c.child(c.node, c.Name)
		if err == nil {
			err = unix.Unlinkat(dir, c.Name, map[wire.Op]int{wire.Rmdir: unix.AT_REMOVEDIR}[c.Op])
		}
		if err == nil {
			c.nodes.removed(child)
		}
		return err
	})
}

func (c call) rename() error {
	newParent, newDir, err := c.other()
	if err != nil {
		return err
	}
	defer newDir.Close()
	return c.onNode(func(dir int) error {
		from, errFrom := c.child(c.node, c.Name)
		to, errTo := c.child(newParent, c.NewName)
		if err := cmp.Or(errFrom, errTo); err != nil {
			return err
		} else if c.nodes.leadsToHidden(from) || c.nodes.leadsToHidden(to) {
			return unix.EBUSY
		}
		err := with(newDir, func(fd int) error { return unix.Renameat2(dir, c.Name, fd, c.NewName, uint(c.Flags)) })
		if err == nil {
			c.nodes.moved(from, to, c.Flags&unix.RENAME_EXCHANGE != 0)
		}
		return err
	})
}

// setattr goes through the descriptor's link, since the calls that take a descriptor refuse O_PATH.
func (c call) setattr(fd int) error {
	in, link := &c.Attr, linkOf(fd)
	uid, hasUID := in.GetUID()
	gid, hasGID := in.GetGID()
	if hasUID || hasGID {
		if err := unix.Fchownat(fd, "", int(int32(uid)), int(int32(gid)), unix.AT_EMPTY_PATH); err != nil {
			return err
		}
	}
	if mode, ok := in.GetMode(); ok {
		if err := unix.Chmod(link, mode); err != nil {
			return err
		}
	}
	if _, ok := in.GetSize(); ok {
		if err := unix.Truncate(link, c.Offset); err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	at := func(given, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		case in.Valid&given != 0:
			return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
		default:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
	}
	times := []unix.Timespec{
		at(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec), at(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}
	if in.Valid&fuse.FATTR_SIZE != 0 && times[0].Nsec == unix.UTIME_OMIT && times[1].Nsec == unix.UTIME_NOW {
		return nil // the truncation has done that, and by itself only the owner may
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, link, times, 0)
}
