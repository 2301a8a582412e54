package server

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
)

// node is a file or a directory. An open file is followed by a descriptor, and all else by its path.
type node struct {
	table *nodes
	id    proc.FUSENode
	kind  uint32
	// legacy is nil for a node that a lookup has added.
	legacy *legacy
	// lost is true, for good, once it cannot be shown to be what its users had.
	lost atomic.Bool
	// unsentFlushes is how many of its next flushes may be of closes that had begun before the survey.
	unsentFlushes atomic.Int32

	// The table's lock guards these.
	name    name
	lookups uint64

	// following is held while it is looked for in a new mount, which can wait for a daemon.
	following sync.Mutex

	mu sync.Mutex
	// pin is an O_PATH descriptor of an open file, on the mount in.
	pin *os.File
	in  *successor
	// compared is what the file was when it was carried over to that mount.
	compared fuse.Attr
	// appendedTo is where the last append that was passed on ended.
	appendedTo uint64
	// anchor is an O_PATH descriptor of a directory that a process is in. It shows a rename that did not go through us.
	anchor  *os.File
	handles map[uint64]*handle
	closed  bool
}

// legacy is what was true of a node when its daemon died.
type legacy struct {
	attr    fuse.Attr
	access  proc.Access
	holders []caller.Identity
	writers writers
}

// errLost is answered as EIO or as ESTALE, by what was asked.
var errLost = errors.New("the file cannot be carried on")

func (n *node) lose() error {
	if !n.lost.Swap(true) {
		n.close()
		n.table.changed()
	}
	return errLost
}

// reach returns an O_PATH descriptor of the node in a mount, for the caller to close.
func (n *node) reach(in *successor, who caller.Identity) (*os.File, error) {
	pin, err := n.follow(in, who)
	if err != nil {
		return nil, err
	} else if pin != nil {
		return reopen(pin, unix.O_PATH)
	} else if n.displaced() {
		return nil, unix.ESTALE
	}
	return n.find(in, n.table.nameOf(n), who)
}

// find goes by the name alone.
func (n *node) find(in *successor, at name, who caller.Identity) (*os.File, error) {
	if at.gone || n.table.hides(at.path) {
		return nil, unix.ESTALE
	}
	found, err := in.find(at.path, who)
	if at.marked {
		literal, errLiteral := in.find(at.path+deletedMark, who)
		switch {
		case errLiteral == nil && errors.Is(err, unix.ESTALE):
			found, err, at.path = literal, nil, at.path+deletedMark
		case !errors.Is(errLiteral, unix.ESTALE): // it could be either
			closeAside(found, literal)
			return nil, errors.Join(errLiteral, unix.ESTALE)
		}
		if at.marked = false; err == nil {
			n.table.rename(n, at)
		}
	}
	if err != nil {
		return nil, err
	}
	var attr fuse.Attr
	err = in.owner.Do(func() (err error) { attr, err = statFile(found, unix.AT_STATX_DONT_SYNC); return err })
	if err == nil && attr.Mode&unix.S_IFMT != n.kind {
		err = unix.ESTALE
	}
	if err != nil {
		_ = found.Close()
		return nil, err
	}
	return found, nil
}

// followHolders is follow on behalf of those who are known to have the node.
func (n *node) followHolders(to *successor) {
	_, users := n.users()
	if len(users) == 0 {
		return
	}
	if n.kind != unix.S_IFREG {
		n.anchorIn(to)
	} else if _, err := n.follow(to, users[0]); err == nil {
		for _, id := range n.readers() { // most daemons open by name, and keep a file that is replaced only if it is open
			_, _, _ = n.opened(to, id, users[0])
		}
	}
}

// users returns the most that is done with the node, and by whom.
func (n *node) users() (access proc.Access, who []caller.Identity) {
	if n.legacy != nil {
		return n.legacy.access, n.legacy.holders
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, h := range n.handles {
		access, who = max(access, h.access()), including(who, h.who)
	}
	return access, who
}

// follow returns the pin of an open file in this mount, or nil for a node that is known by its path.
//
// A file is carried over to a new mount only if it is there as the kernel last knew it. A daemon may lose
// writes that it has acknowledged. Of an appended file the size shows that, and of any other nothing does.
func (n *node) follow(to *successor, who caller.Identity) (*os.File, error) {
	current := func() (pin *os.File, in *successor) {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.pin, n.in
	}
	if pin, in := current(); n.lost.Load() {
		return nil, errLost
	} else if in == to || n.kind != unix.S_IFREG || (pin == nil && n.legacy == nil) {
		return pin, nil
	}
	n.following.Lock()
	defer n.following.Unlock()
	pin, in := current()
	if in == to || (pin == nil && n.legacy == nil) {
		return pin, nil
	}
	if in != nil && in.serial > to.serial {
		return nil, os.ErrClosed // the request began before the last repair
	}
	access, users := n.users()
	found, now, err := n.compare(pin, to, access, including(slices.Clone(users), who))
	if saysNothing(err) {
		return nil, err
	} else if err != nil && to.dead.Load() {
		return nil, unix.ENOTCONN
	} else if err != nil {
		return nil, n.lose()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		closeAside(found)
		return nil, errLost
	}
	n.closeFiles()
	n.pin, n.in, n.compared = found, to, now
	return found, nil
}

// compare finds the file in a new mount. pin is where it was in the last one, or nil if that was the dead daemon's.
func (n *node) compare(pin *os.File, to *successor, access proc.Access, users []caller.Identity) (found *os.File, now fuse.Attr, err error) {
	var was fuse.Attr
	at := n.table.nameOf(n)
	if pin == nil {
		was = n.legacy.attr
	} else if err := to.owner.Do(func() error {
		return with(pin, func(fd int) (err error) {
			was, err = attrOf(fd, unix.AT_STATX_DONT_SYNC)
			at = nameOf(fd, was)
			return err
		})
	}); err != nil {
		return nil, now, err
	}
	if access == proc.Updates {
		return nil, now, errLost
	}
	n.table.rename(n, at)
	for _, who := range users {
		if found, err = n.find(to, at, who); errors.Is(err, unix.EACCES) {
			continue
		} else if err == nil {
			err = who.Do(func() (err error) { now, err = statFile(found, unix.AT_STATX_FORCE_SYNC); return err })
		}
		break
	}
	n.mu.Lock()
	appendedTo := n.appendedTo
	n.mu.Unlock()
	// An append changes the time, and the kernel does not learn the new one.
	if err == nil && (now.Size != was.Size || now.Size < appendedTo || (access != proc.Appends && !sameTime(was, now))) {
		err = errLost
	}
	if err != nil {
		closeAside(found)
		return nil, now, err
	}
	return found, now, nil
}

func sameTime(a, b fuse.Attr) bool { return a.Mtime == b.Mtime && a.Mtimensec == b.Mtimensec }

// confirm is for a file that has just been opened for a reader. The name may have got another since the comparison.
func (n *node) confirm(file *os.File) error {
	now, err := statFile(file, unix.AT_STATX_FORCE_SYNC)
	access, _ := n.users()
	n.mu.Lock()
	was := n.compared
	n.mu.Unlock()
	if err == nil && (now.Size < was.Size || (access != proc.Appends && (now.Size != was.Size || !sameTime(was, now)))) {
		return errLost
	}
	return err
}

func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closeFiles()
	closeAside(n.anchor)
	n.anchor, n.closed = nil, true
}

// closeFiles leaves the handles, to be opened again when they are used. The caller holds mu.
func (n *node) closeFiles() {
	closeAside(n.pin)
	n.pin, n.in = nil, nil
	for _, h := range n.handles {
		closeAside(h.file)
		h.file = nil
	}
}
