package server

import (
	"errors"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// inspector learns what the kernel remembers of the dead filesystem's nodes. Its own calls make
// requests too. Those carry a group that nobody has, and it answers them with what it has just read.
type inspector struct {
	fs    Filesystem
	who   caller.Identity
	mount *os.File
	root  inode
	// handle is that of each file that it opens.
	handle uint64
	// seesCallers is true if requests number their threads as this process does.
	seesCallers atomic.Bool

	mu sync.Mutex
	// dir is the root, opened for reading as open_by_handle_at(2) needs it.
	dir         *os.File
	closed      bool
	attrs       map[uint64]fuse.Attr
	generations []uint32
}

// inode is what the kernel remembers of a node.
type inode struct {
	id      proc.FUSENode
	name    name
	attr    fuse.Attr
	writers writers
}

// writers says whether a file is open for writing.
type writers int

const (
	none writers = iota
	some
	unknown
)

func newInspector(fs Filesystem, mount *os.File) (*inspector, error) {
	i := &inspector{
		fs: fs, who: caller.Privileged(fs.Owner.UID, fs.Owner.GID), mount: mount, handle: rand.Uint64(),
		attrs: map[uint64]fuse.Attr{}, generations: []uint32{0, 1},
	}
	i.who.Mark = 1<<31 + rand.Uint32N(1<<30)
	var ok bool
	_ = i.who.Do(func() error {
		return with(mount, func(fd int) error { i.root, ok = i.read(fd); return nil })
	})
	if !ok {
		closeAside(mount)
		return nil, errors.New("the kernel gives no file handle for the filesystem's root")
	}
	i.root.name = name{path: fs.Base}
	return i, nil
}

// ask makes one request.
func (i *inspector) ask() error {
	return i.who.Do(func() error {
		return with(i.mount, func(fd int) error { return unix.Fstatfs(fd, &unix.Statfs_t{}) })
	})
}

// open must come before describe and guess.
func (i *inspector) open() error {
	return i.who.Do(func() error {
		dir, err := reopen(i.mount, unix.O_RDONLY|unix.O_DIRECTORY)
		i.mu.Lock()
		defer i.mu.Unlock()
		if i.closed {
			closeAside(dir)
			return os.ErrClosed
		}
		i.dir = dir
		return err
	})
}

func (i *inspector) close() {
	i.mu.Lock()
	defer i.mu.Unlock()
	closeAside(i.mount, i.dir)
	i.closed, i.dir = true, nil
}

// byHandle finds an inode in the kernel's cache.
func (i *inspector) byHandle(id proc.FUSENode, flags int) (fd int, err error) {
	i.mu.Lock()
	dir := i.dir
	i.mu.Unlock()
	err = with(dir, func(mount int) (err error) {
		fd, err = unix.OpenByHandleAt(mount, id.Handle(), flags|unix.O_CLOEXEC)
		return err
	})
	return fd, err
}

func (i *inspector) describe(id proc.FUSENode) (found inode, ok bool) {
	_ = i.who.Do(func() error {
		fd, err := i.byHandle(id, unix.O_PATH)
		if err != nil {
			return err
		}
		if found, ok = i.read(fd); ok && found.attr.IsRegular() && !i.fs.ReadOnly {
			found.writers = i.writersOf(id)
		}
		return unix.Close(fd)
	})
	return found, ok
}

// guess is describe for a request, which does not name the node's generation. Most daemons use a single
// one. Some count up, and that is worth a search for an open file, since no call on it is ever repeated.
func (i *inspector) guess(id uint64, open bool) (inode, bool) {
	const counted = 1 << 16
	i.mu.Lock()
	generations, closed := slices.Clone(i.generations), i.dir == nil
	i.mu.Unlock()
	node := proc.FUSENode{ID: id}
	try := func(generation uint32) bool {
		node.Generation = generation
		fd, err := i.byHandle(node, unix.O_PATH)
		return err == nil && unix.Close(fd) == nil
	}
	if closed || i.who.Do(func() error {
		found := slices.ContainsFunc(generations, try)
		for generation := uint32(0); open && !found && generation < counted; generation++ {
			found = try(generation)
		}
		if !found {
			return unix.ESTALE
		}
		return nil
	}) != nil {
		return inode{}, false
	}
	return i.describe(node)
}

func (i *inspector) parent(of inode) (found inode, ok bool) {
	_ = i.who.Do(func() error {
		fd, err := i.byHandle(of.id, unix.O_PATH)
		if err != nil {
			return err
		}
		if above, err := unix.Openat(fd, "..", unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			found, ok = i.read(above)
			_ = unix.Close(above)
		}
		return unix.Close(fd)
	})
	return found, ok && found.id != of.id
}

// maxGenerations bounds the guesses for a daemon that has a new one for each node.
const maxGenerations = 8

// read makes no request.
func (i *inspector) read(fd int) (found inode, ok bool) {
	id, device, ok := proc.FUSENodeAt(linkOf(fd))
	attr, err := attrOf(fd, unix.AT_STATX_DONT_SYNC)
	if !ok || err != nil || device != i.fs.Device {
		return found, false
	}
	found = inode{id: id, name: nameOf(fd, attr), attr: attr}
	if found.name.path == "." && i.root.id.ID != 0 && id != i.root.id { // so reads one that has no name, or lies outside the mount
		return found, false
	}
	found.name.path = path.Join(i.fs.Base, found.name.path)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.attrs[id.ID] = attr
	if !slices.Contains(i.generations, id.Generation) && len(i.generations) < maxGenerations {
		i.generations = append(i.generations, id.Generation)
	}
	return found, true
}

// writersOf finds even a descriptor that is being closed, which /proc no longer
// shows: the kernel refuses a read lease on a file that is open for writing.
func (i *inspector) writersOf(id proc.FUSENode) writers {
	fd, err := i.byHandle(id, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return unknown
	}
	defer func() { go func() { _ = unix.Close(fd) }() }() // it may wait for dirty pages, which wait for us
	switch _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); {
	case err == nil:
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return none
	case errors.Is(err, unix.EAGAIN):
		return some
	default:
		return unknown
	}
}

func (i *inspector) remembered(node uint64) (fuse.Attr, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	attr, known := i.attrs[node]
	return attr, known
}

func (i *inspector) owns(r *wire.Request) bool {
	return r.Caller.Gid == i.who.Mark || (r.HasHandle && r.Handle == i.handle)
}

// answer changes nothing that the kernel has cached.
func (i *inspector) answer(r *wire.Request) ([]byte, unix.Errno) {
	switch attr, known := i.remembered(r.Node); {
	case r.Op == wire.Statfs:
		i.seesCallers.Store(r.Caller.Pid != 0)
		return i.statfs(), 0
	case r.Op == wire.Getattr && known:
		return wire.Encode(fuse.AttrOut{Attr: attr}), 0
	case r.Op == wire.Open, r.Op == wire.Opendir:
		return wire.Encode(fuse.OpenOut{Fh: i.handle, OpenFlags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}), 0
	case r.Op == wire.Flush, r.Op == wire.Release, r.Op == wire.Releasedir:
		return nil, 0
	default:
		return nil, unix.ESTALE
	}
}

func (i *inspector) statfs() []byte {
	const block = 4096
	u := i.fs.Usage
	return wire.Encode(fuse.StatfsOut{
		Bsize: block, Frsize: block, NameLen: unix.NAME_MAX,
		Blocks: uint64(u.TotalBytes / block), Bfree: uint64((u.TotalBytes - u.UsedBytes) / block), Bavail: uint64(u.AvailableBytes / block),
		Files: uint64(u.TotalInodes), Ffree: uint64(u.AvailableInodes),
	})
}
