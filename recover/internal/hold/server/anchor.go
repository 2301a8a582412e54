package server

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// anchorIn looks for a directory that a process is in, in a new mount.
func (n *node) anchorIn(to *successor) {
	if n.displaced() {
		_ = n.lose()
		return
	}
	found, err := n.find(to, n.table.nameOf(n), to.owner)
	if errors.Is(err, unix.ESTALE) && !saysNothing(err) && !to.dead.Load() {
		_ = n.lose()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil && !n.closed {
		found, n.anchor = n.anchor, found
	}
	closeAside(found)
}

// displaced reports whether a directory has been renamed or removed through the new mount. Its path
// may lead to another by now, in which its processes would change files that they never meant. It makes no request.
func (n *node) displaced() (moved bool) {
	n.mu.Lock()
	anchor := n.anchor
	n.mu.Unlock()
	_ = with(anchor, func(fd int) error {
		attr, err := attrOf(fd, unix.AT_STATX_DONT_SYNC)
		now := nameOf(fd, attr)
		moved = (err == nil && now.gone) || strings.TrimSuffix(now.path, deletedMark) != strings.TrimSuffix(n.table.nameOf(n).path, deletedMark)
		return nil
	})
	return moved
}
