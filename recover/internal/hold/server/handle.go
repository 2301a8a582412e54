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

// handle is an open file or directory. Its node's lock guards file and listing.
type handle struct {
	flags int
	who   caller.Identity
	// file is nil until it is used in the present mount.
	file    *os.File
	listing *listing
}

// Nothing shows which of a process's descriptors a dead daemon's handle is. So all of
// a node's readers share one of these, and all that append to it the other.
const (
	legacyReader uint64 = iota
	legacyAppender
)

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
	id := r.Handle
	if n.legacy != nil && r.Op == wire.Release { // others may share it, and open it again
		if id = legacyReader; r.Flags&unix.O_ACCMODE != unix.O_RDONLY {
			id = legacyAppender
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.handles[id]; h != nil {
		closeAside(h.file)
		delete(n.handles, id)
	}
	if n.legacy == nil && len(n.handles) == 0 {
		n.closeFiles()
	}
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
		n.handles[id] = &handle{who: who, flags: map[uint64]int{legacyReader: unix.O_RDONLY, legacyAppender: unix.O_WRONLY | unix.O_APPEND}[id]}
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
		if err = opener.Do(func() (err error) { file, err = reopen(pin, h.flags); return err }); !errors.Is(err, unix.EACCES) {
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
