package server

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// maxEntries bounds a listing, which is kept whole until its directory is closed.
const maxEntries = 1 << 18

// listing is a directory as it was when its reading began.
type listing struct {
	// start is the offset of the first entry. It is far from any of the dead daemon's, and from any other listing's.
	start   int64
	entries []wire.Entry
}

func (c call) onOpenDirectory(use func(fd int) error) error {
	return c.onNode(func(pin int) error {
		fd, err := unix.Open(linkOf(pin), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		return use(fd)
	})
}

func (c call) opendir() ([]byte, error) {
	return wire.Encode(fuse.OpenOut{Fh: c.nodes.number()}), c.onOpenDirectory(func(int) error { return nil })
}

// fsyncdir refuses a handle from before the present mount. A daemon that has died since may have lost a rename.
func (c call) fsyncdir() error {
	if c.Handle <= c.from.since || c.Handle-c.nodes.first >= ownNodes {
		return errLost
	}
	return c.onOpenDirectory(unix.Fsync)
}

// readdir refuses to go on from an offset that is not ours, since entries could be skipped or repeated.
func (c call) readdir() (body []byte, err error) {
	var l *listing
	if c.Offset == 0 {
		l = &listing{start: 1<<62 + rand.Int64N(1<<40)*2*maxEntries}
		if err := c.onOpenDirectory(l.read); err != nil {
			return nil, err
		}
		if err := c.node.add(c.Handle, &handle{listing: l}, nil, c.from); err != nil {
			return nil, err
		}
	} else if l = c.node.listingOf(c.Handle); l == nil || c.Offset < l.start || c.Offset > l.start+int64(len(l.entries)) {
		return nil, unix.EIO
	}
	for i := max(c.Offset-l.start, 0); i < int64(len(l.entries)); i++ {
		longer := wire.AppendEntry(body, c.Op, l.entries[i], l.start+i+1)
		if len(longer) > int(c.Size) {
			break
		}
		body = longer
	}
	return body, nil
}

func (n *node) listingOf(id uint64) *listing {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.handles[id]; h != nil {
		return h.listing
	}
	return nil
}

func (l *listing) read(fd int) error {
	const lengthAt, typeAt, nameAt = 16, 18, 19 // in a linux_dirent64
	buffer := make([]byte, 32<<10)
	for len(l.entries) <= maxEntries {
		size, err := unix.Getdents(fd, buffer)
		if err != nil || size == 0 {
			return err
		}
		for rest := buffer[:size]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[lengthAt:]):] {
			name, _, _ := bytes.Cut(rest[nameAt:], []byte{0})
			l.entries = append(l.entries, wire.Entry{Name: string(name), Inode: binary.NativeEndian.Uint64(rest), Type: rest[typeAt]})
		}
	}
	return unix.EOVERFLOW
}
