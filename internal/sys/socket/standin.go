package socket

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// standInPrefix begins the name to which a stand-in is bound before it gets its
// path. The kernel gives that name to every client as the peer's address, so any
// process can tell a stand-in from the path's owner, with no state to share or
// lose. Monitors of different releases meet in an upgrade, so it never changes.
const standInPrefix = ".csi-medic-stand-in-"

// ListenAsStandIn listens at a path that belongs to another program. It takes
// the place of a dead socket and of nothing else, even if that program starts
// at the same moment.
func ListenAsStandIn(path string, access Access) (*Listener, error) {
	l, err := listenAsStandIn(path, access)
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", path, err)
	}
	return l, nil
}

func listenAsStandIn(path string, access Access) (*Listener, error) {
	if _, err := inspect(path); err != nil {
		return nil, err
	}
	if target, err := os.Readlink(path); err == nil {
		return nil, fmt.Errorf("a link to %s lies there; remove it", target)
	}
	if err := errors.Join(finishInterrupted(path), RemoveDead(path)); err != nil {
		return nil, err
	}
	return listen(path, standInPrefix, access, false)
}

// finishInterrupted deals with the temporary files of a process that was killed while it worked on path.
func finishInterrupted(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		temp := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
		switch {
		case strings.HasPrefix(name, asidePrefix(path)):
			err = errors.Join(err, putBack(temp, path))
		case strings.HasPrefix(name, standInPrefix) && OccupantOf(temp) == Dead:
			err = errors.Join(err, ignoreMissing(os.Remove(temp)))
		}
	}
	return err
}

// IsStandIn reports whether a connection leads to a socket that ListenAsStandIn made, in any process.
func IsStandIn(conn *net.UnixConn) bool {
	return strings.HasPrefix(filepath.Base(conn.RemoteAddr().String()), standInPrefix)
}

// HasStandIn reports whether a stand-in listens at path.
func HasStandIn(path string) bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	return IsStandIn(conn)
}
