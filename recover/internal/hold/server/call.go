package server

import (
	"errors"
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// call is one try at a request, in one mount.
type call struct {
	*wire.Request
	// node is nil if it is not known.
	node  *node
	nodes *nodes
	from  *successor
	who   caller.Identity
}

func (c call) do() (body []byte, err error) {
	if err = errLost; c.node != nil || c.Op == wire.Statfs {
		body, err = c.dispatch()
	}
	if !errors.Is(err, errLost) {
		return body, err
	}
	// After ESTALE the kernel repeats a call by path, which then reaches the new mount.
	// To a writer it must be plain that data may be lost.
	writes := c.Op == wire.Write || c.Op == wire.Flush || c.Op == wire.Fsync || c.Op == wire.Fsyncdir ||
		c.Op == wire.Setlk || c.Op == wire.Setlkw || c.Op == wire.Getlk
	if writes || (c.HasHandle && c.node != nil && c.node.kind == unix.S_IFREG && !c.node.onlyReads(c.Handle)) {
		return nil, unix.EIO
	}
	return nil, unix.ESTALE
}

func (c call) dispatch() ([]byte, error) {
	switch c.Op {
	case wire.Lookup:
		return c.inDirectory(func(int) error { return nil })
	case wire.Getattr:
		return c.withAttr(func(int) error { return nil })
	case wire.Setattr:
		return c.withAttr(c.setattr)
	case wire.Access:
		return nil, c.onNode(c.access)
	case wire.Readlink:
		return c.fill(unix.PathMax, func(fd int, into []byte) (int, error) { return unix.Readlinkat(fd, "", into) })
	case wire.Statfs:
		return c.statfs()
	case wire.Getxattr, wire.Listxattr, wire.Setxattr, wire.Removexattr:
		return c.xattr()
	case wire.Mkdir, wire.Mknod, wire.Symlink:
		return c.make()
	case wire.Link:
		return c.link()
	case wire.Unlink, wire.Rmdir:
		return nil, c.remove()
	case wire.Rename, wire.Rename2:
		return nil, c.rename()
	case wire.Open:
		return c.open()
	case wire.Create:
		return c.create()
	case wire.Read:
		return c.read()
	case wire.Write:
		return c.write()
	case wire.Flush, wire.Fsync:
		return nil, c.flush()
	case wire.Opendir:
		return c.opendir()
	case wire.Readdir, wire.Readdirplus:
		return c.readdir()
	case wire.Fsyncdir:
		return nil, c.fsyncdir()
	case wire.Getlk:
		return nil, errLost
	case wire.Setlk, wire.Setlkw: // a lock that the daemon kept has died with it, and a new one would be ours rather than the caller's
		if c.node.kind == unix.S_IFREG {
			return nil, c.node.lose()
		}
		return nil, errLost
	default:
		return nil, unix.EOPNOTSUPP
	}
}

// onNode makes a call as the caller, with an O_PATH descriptor of the request's node.
func (c call) onNode(use func(fd int) error) error {
	found, err := c.node.reach(c.from, c.who)
	if err != nil {
		return err
	}
	defer found.Close()
	return c.who.Do(func() error { return with(found, use) })
}

// access says yes before Linux 5.8, as the kernel does for a daemon that has no answer. Whatever is then tried is still checked.
func (c call) access(fd int) error {
	if err := unix.Faccessat2(fd, "", c.Mode, unix.AT_EMPTY_PATH|unix.AT_EACCESS); !errors.Is(err, unix.ENOSYS) {
		return err
	}
	return nil
}

// after is for a step that follows a change. Its error must not make anyone repeat the request.
func (c call) after(err error) error {
	if err != nil && c.Changes() {
		return unix.EIO
	}
	return err
}

// attrLife is how many seconds the kernel may keep the attributes of an open file, which it would otherwise
// ask for at each read. It keeps no others and no names, since the new mount has a cache of its own.
const attrLife = 1

func (c call) withAttr(first func(fd int) error) (body []byte, err error) {
	var out fuse.AttrOut
	if c.HasHandle && c.node.kind == unix.S_IFREG {
		out.AttrValid = attrLife
	}
	err = c.onNode(func(fd int) (err error) {
		if err := first(fd); err != nil {
			return err
		}
		out.Attr, err = attrOf(fd, unix.AT_STATX_SYNC_AS_STAT)
		return c.after(staleIfGone(err))
	})
	out.Attr = c.node.shown(out.Attr)
	return wire.Encode(out), err
}

// shown keeps the inode number that applications have seen.
func (n *node) shown(attr fuse.Attr) fuse.Attr {
	if n.legacy != nil {
		attr.Ino = n.legacy.attr.Ino
	}
	return attr
}

// child returns the path of a name in a directory.
func (c call) child(dir *node, name string) (string, error) {
	child := path.Join(c.nodes.nameOf(dir).path, name)
	if c.nodes.hides(child) {
		return "", unix.ESTALE
	}
	return child, nil
}

// inDirectory makes a call with the request's directory, and then looks the request's name up there.
func (c call) inDirectory(first func(dir int) error) ([]byte, error) {
	out, _, err := c.enter(first)
	return wire.Encode(out), err
}

func (c call) enter(first func(dir int) error) (out fuse.EntryOut, n *node, err error) {
	var child string
	err = c.onNode(func(dir int) (err error) {
		if child, err = c.child(c.node, c.Name); err != nil {
			return err
		}
		if err := first(dir); err != nil {
			return err
		}
		var st unix.Statx_t
		err = unix.Statx(dir, c.Name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &st)
		if out.Attr = wire.Attr(&st); err == nil {
			n, err = c.nodes.lookedUp(child, out.Mode&unix.S_IFMT, c.unchanged(c.nodes.at(child), out.Ino))
		}
		return c.after(err)
	})
	if err == nil {
		out.NodeId, out.Generation, out.Attr = n.id.ID, uint64(n.id.Generation), n.shown(out.Attr)
	}
	return out, n, err
}

// unchanged returns a node unless it is open as another file than its name now leads to. The two would share their cached pages.
func (c call) unchanged(n *node, inode uint64) *node {
	if n == nil {
		return nil
	}
	n.mu.Lock()
	pin, in := n.pin, n.in
	n.mu.Unlock()
	if attr, err := statFile(pin, unix.AT_STATX_DONT_SYNC); pin != nil && (err != nil || in != c.from || attr.Ino != inode) {
		return nil
	}
	return n
}

func (c call) statfs() ([]byte, error) {
	var fs unix.Statfs_t
	err := c.from.owner.Do(func() error { return with(c.from.root, func(fd int) error { return unix.Fstatfs(fd, &fs) }) })
	return wire.Encode(fuse.StatfsOut{
		Blocks: fs.Blocks, Bfree: fs.Bfree, Bavail: fs.Bavail, Files: fs.Files, Ffree: fs.Ffree,
		Bsize: uint32(fs.Bsize), Frsize: uint32(fs.Frsize), NameLen: uint32(fs.Namelen),
	}), err
}

// fill answers with what a call puts into a buffer, or with the size that it needs if size is 0.
func (c call) fill(size uint32, read func(fd int, into []byte) (int, error)) ([]byte, error) {
	body, length := make([]byte, size), 0
	if err := c.onNode(func(fd int) (err error) { length, err = read(fd, body); return err }); err != nil {
		return nil, err
	} else if size == 0 {
		return wire.Encode(fuse.GetXAttrOut{Size: uint32(length)}), nil
	}
	return body[:length], nil
}

func (c call) xattr() ([]byte, error) {
	switch c.Op {
	case wire.Getxattr:
		return c.fill(c.Size, func(fd int, into []byte) (int, error) { return unix.Getxattr(linkOf(fd), c.Text, into) })
	case wire.Listxattr:
		return c.fill(c.Size, func(fd int, into []byte) (int, error) { return unix.Listxattr(linkOf(fd), into) })
	case wire.Setxattr:
		return nil, c.onNode(func(fd int) error { return unix.Setxattr(linkOf(fd), c.Text, c.Data, int(c.Flags)) })
	default:
		return nil, c.onNode(func(fd int) error { return unix.Removexattr(linkOf(fd), c.Text) })
	}
}
