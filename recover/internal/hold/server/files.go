package server

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// keptFlags are those of open(2) that a handle keeps in each new mount.
const keptFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_SYNC | unix.O_DSYNC

func (c call) open() ([]byte, error) {
	flags := int(c.Flags)
	// The kernel then looks the name up again, and gets a node with no cached pages.
	if c.node.legacy != nil || c.node.kind != unix.S_IFREG {
		return nil, unix.ESTALE
	}
	// That is how a database opens its files. Locks on the old mount would not exclude those on the new.
	if flags&(unix.O_ACCMODE|unix.O_APPEND|unix.O_TRUNC) == unix.O_RDWR {
		return nil, unix.ESTALE
	}
	pin, err := c.node.reach(c.from, c.who)
	if err != nil {
		return nil, err
	}
	h, id := &handle{flags: flags & keptFlags, who: c.who}, c.nodes.number()
	if err := c.who.Do(func() (err error) { h.file, err = reopen(pin, flags&(keptFlags|unix.O_TRUNC)); return err }); err != nil {
		_ = pin.Close()
		return nil, staleIfGone(err)
	}
	return wire.Encode(fuse.OpenOut{Fh: id}), c.after(c.node.add(id, h, pin, c.from))
}

func (c call) create() ([]byte, error) {
	h, id := &handle{flags: int(c.Flags) & keptFlags, who: c.who}, c.nodes.number()
	entry, n, err := c.enter(func(dir int) (err error) {
		// Whatever has taken the name since the kernel looked could be a link or a pipe.
		h.file, err = fileOf(unix.Openat(dir, c.Name, h.flags|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, c.Mode&^unix.S_IFMT))
		if errors.Is(err, unix.EEXIST) && c.Flags&unix.O_EXCL == 0 {
			return unix.ESTALE
		} else if child, hidden := c.child(c.node, c.Name); err == nil && hidden == nil {
			c.nodes.removed(child)
		}
		return err
	})
	if err != nil {
		closeAside(h.file)
		return nil, err
	}
	pin, err := reopen(h.file, unix.O_PATH)
	if err != nil {
		closeAside(h.file)
		return nil, c.after(err)
	}
	return wire.Encode(fuse.CreateOut{EntryOut: entry, OpenOut: fuse.OpenOut{Fh: id}}), c.after(n.add(id, h, pin, c.from))
}

// handleID returns the number under which the node keeps the request's handle.
func (c call) handleID() uint64 {
	switch {
	case c.node.legacy == nil:
		return c.Handle
	case c.Op == wire.Read, c.node.legacy.access <= proc.Reads:
		return legacyReader
	default:
		return legacyAppender(c.Handle)
	}
}

// onFile makes a call as the caller, with the request's open file.
func (c call) onFile(use func(fd, flags int) error) error {
	file, flags, err := c.node.opened(c.from, c.handleID(), c.who)
	if err != nil {
		return err
	}
	as := c.who.Do
	if c.Op == wire.Read {
		as = c.who.Label
	}
	return as(func() error { return with(file, func(fd int) error { return use(fd, flags) }) })
}

// buffers holds those that reads have been answered from.
var buffers sync.Pool

func recycle(buffer []byte) { buffers.Put(&buffer) }

func (c call) read() ([]byte, error) {
	var buffer []byte
	if used, ok := buffers.Get().(*[]byte); ok && cap(*used) >= int(c.Size) {
		buffer = (*used)[:c.Size]
	} else {
		buffer = make([]byte, c.Size)
	}
	filled := 0
	err := c.onFile(func(fd, _ int) error {
		for filled < len(buffer) { // the kernel takes a short answer for the end of the file
			count, err := unix.Pread(fd, buffer[filled:], c.Offset+int64(filled))
			if err != nil || count == 0 {
				return err
			}
			filled += count
		}
		return nil
	})
	return buffer[:filled], err
}

func (c call) write() ([]byte, error) {
	appends := c.Flags&unix.O_APPEND != 0 && !c.FromCache
	if c.node.legacy != nil && (!appends || c.node.legacy.access != proc.Appends) {
		return nil, c.node.lose()
	}
	var count int
	err := c.onFile(func(fd, flags int) (err error) {
		wrote := func(h *handle) { h.writes++ }
		if !c.node.change(c.handleID(), wrote) {
			return os.ErrClosed // the caller tries again
		}
		defer c.node.change(c.handleID(), wrote)
		if flags&unix.O_APPEND != 0 && !appends { // it would land at the end, whatever its offset
			return errLost
		} else if appends {
			count, err = c.node.append(fd, c.Data)
		} else {
			count, err = unix.Pwrite(fd, c.Data, c.Offset)
		}
		return err
	})
	return wire.Encode(fuse.WriteOut{Size: uint32(count)}), err
}

// append notes where the data ends. The size does not tell, since a stat sets that to what the daemon has stored so far.
func (n *node) append(fd int, data []byte) (int, error) {
	const ownOffset = -1
	count, err := unix.Pwritev2(fd, [][]byte{data}, ownOffset, unix.RWF_APPEND)
	if end, unseekable := unix.Seek(fd, 0, io.SeekCurrent); err == nil && unseekable == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.appendedTo = uint64(end)
	}
	return count, err
}

// flush passes on the new daemon's answer to a close or an fsync.
func (c call) flush() error {
	flushed := func(h *handle) { h.flushed = h.writes }
	if c.node.legacy != nil && c.Op == wire.Flush && (c.node.legacy.access != proc.Appends || !c.node.inUse(c.handleID())) {
		c.node.change(c.handleID(), flushed)
		_, err := c.node.follow(c.from, c.who) // nothing has been written since, and this finds all that was before
		return err
	}
	return c.onFile(func(fd, _ int) error {
		if c.Op == wire.Fsync {
			return unix.Fsync(fd)
		}
		c.node.change(c.handleID(), flushed)
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		return unix.Close(copied)
	})
}
