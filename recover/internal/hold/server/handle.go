package server

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// handle is an open file or directory. Its node's lock guards all but flags and who.
type handle struct {
	flags int
	who   caller.Identity
	// file is nil until it is used in the present mount.
	file    *os.File
	listing *listing
	// writes rises at the start and at the end of each. flushed is what it was when the last flush began.
	writes, flushed uint64
}

// legacyReader is the handle that all who read one of the dead daemon's files share.
const legacyReader = 0

// legacyAppender returns our handle for one of the dead daemon's that is written through. They
// are kept apart, since a daemon tells of a failed write at the close of the handle that made it.
func legacyAppender(old uint64) uint64 { return old | 1<<63 }

func (h *handle) access() proc.Access {
	switch {
	case h.flags&unix.O_ACCMODE == unix.O_RDONLY:
		return proc.Reads
	case h.flags&unix.O_APPEND != 0:
		return proc.Appends
	default:
		return proc.Updates
	}
}

// onlyReads reports whether no write can have been made through a handle.
func (n *node) onlyReads(id uint64) bool {
	if n.legacy != nil {
		return n.legacy.access <= proc.Reads
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.handles[id] != nil && n.handles[id].access() == proc.Reads
}

// readers returns the handles that are known to be read through.
func (n *node) readers() (ids []uint64) {
	if n.legacy != nil && n.legacy.access == proc.Reads {
		return []uint64{legacyReader}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, h := range n.handles {
		if h.access() == proc.Reads {
			ids = append(ids, id)
		}
	}
	return ids
}

// add takes the handle's file over. For a file, pin is an O_PATH descriptor of it, which is taken over too.
func (n *node) add(id uint64, h *handle, pin *os.File, in *successor) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || (n.pin != nil && n.in != in) {
		closeAside(h.file, pin)
		return unix.ESTALE
	}
	if n.pin == nil && pin != nil {
		n.pin, n.in = pin, in
	} else {
		closeAside(pin)
	}
	if n.handles == nil {
		n.handles = map[uint64]*handle{}
	}
	n.handles[id] = h
	return nil
}

func (n *node) release(r *wire.Request) {
	ids := []uint64{r.Handle}
	if n.legacy != nil && r.Op == wire.Release {
		ids = []uint64{legacyAppender(r.Handle)}
		access := (&handle{flags: int(r.Flags)}).access()
		if access == proc.Reads { // the others open it again
			ids = append(ids, legacyReader)
		} else if access == proc.Updates && n.legacy.access == proc.Appends { // a writer that was closing at the death shows only now
			_ = n.lose()
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, id := range ids {
		// Some daemons give all of a file's users one handle. Whoever has written since its last flush is still to hear how that went.
		if h := n.handles[id]; h != nil && (n.legacy == nil || h.writes == h.flushed) {
			closeAside(h.file)
			delete(n.handles, id)
		}
	}
	if n.legacy == nil && len(n.handles) == 0 {
		n.closeFiles()
	}
}

// change calls edit with a handle, and reports false if that has been released.
func (n *node) change(id uint64, edit func(*handle)) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := n.handles[id]
	if h != nil {
		edit(h)
	}
	return h != nil
}

// opened returns a handle's file in this mount, and its flags. who is the caller.
func (n *node) opened(in *successor, id uint64, who caller.Identity) (file *os.File, flags int, err error) {
	pin, err := n.follow(in, who)
	if err != nil {
		return nil, 0, err
	}
	n.mu.Lock()
	if n.legacy != nil && n.handles[id] == nil {
		if n.handles == nil {
			n.handles = map[uint64]*handle{}
		}
		if n.handles[id] = (&handle{who: who}); id != legacyReader {
			n.handles[id].flags = unix.O_WRONLY | unix.O_APPEND
		}
	}
	h := n.handles[id]
	if h != nil {
		file = h.file
	}
	n.mu.Unlock()
	if h == nil || pin == nil {
		return nil, 0, unix.EBADF
	} else if file != nil {
		return file, h.flags, nil
	}

	// A descriptor can be passed on, as nginx's workers get their log, so any of its holders may have been the one to open it.
	openers := []caller.Identity{h.who}
	if n.legacy != nil {
		openers = including(slices.Clone(n.legacy.holders), who)
	}
	for _, opener := range openers {
		err = opener.Do(func() (err error) {
			if file, err = reopen(pin, h.flags); err == nil && h.access() == proc.Reads {
				err = n.confirm(file)
			}
			return err
		})
		if err != nil {
			closeAside(file)
		}
		if !errors.Is(err, unix.EACCES) {
			break
		}
	}
	if saysNothing(err) || (errors.Is(err, unix.ESTALE) && in.dead.Load()) {
		return nil, 0, err
	} else if err != nil {
		return nil, 0, n.lose()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.handles[id] != h || n.pin != pin || h.file != nil { // the caller tries again
		closeAside(file)
		return nil, 0, os.ErrClosed
	}
	h.file = file
	return file, h.flags, nil
}

// inUse reports whether a handle has a file in the present mount.
func (n *node) inUse(id uint64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.handles[id] != nil && n.handles[id].file != nil
}
