package clients

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// scan makes the cached connection the one to the best socket that answers.
// Only one runs for a name at a time, so concurrent callers share one dial.
func (c *Cache) scan(e *entry) {
	paths := c.locator.sockets(c.life, e.name)
	c.mu.Lock()
	c.watchOutside(e, paths)
	excluded := c.excluded
	c.mu.Unlock()
	sockets := withoutSocketsOf(excluded, findSockets(paths))

	c.mu.Lock()
	if e.conn != nil && !e.conn.isAmong(sockets) {
		c.evict(e, event.SocketChanged)
	}
	if i := slices.IndexFunc(sockets, e.suspect.is); i >= 0 {
		sockets = slices.Concat(sockets[:i], sockets[i+1:], sockets[i:i+1])
	}
	hadConn := e.conn != nil
	if hadConn { // only a better socket displaces it
		sockets = sockets[:slices.IndexFunc(sockets, e.conn.socket.is)]
	}
	c.mu.Unlock()

	conn, silent, failures := c.dialFirst(e, sockets, paths)

	c.mu.Lock()
	defer c.mu.Unlock()
	e.err = nil
	switch {
	case conn != nil:
		c.adopt(e, conn)
	case hadConn || c.life.Err() != nil:
	case len(silent) > 0:
		e.err = e.noAnswer(strings.Join(failures, "; "))
		c.markDown(e, silent[0])
	default:
		if len(paths) == 0 {
			paths = c.opts.Dirs
		}
		e.err = e.noAnswer("looked at " + strings.Join(paths, ", "))
		c.markDown(e, "")
	}
	c.planRetry(e, len(failures) > 0)
}

func (e *entry) noAnswer(detail string) error {
	if e.name == "" {
		return fmt.Errorf("%w: %s", ErrNoAnswer, detail)
	}
	return fmt.Errorf("%w for %s: %s", ErrNoAnswer, e.name, detail)
}

// dialFirst connects to the first of sockets that answers. It also returns the
// paths of those before it that did not, and why.
func (c *Cache) dialFirst(e *entry, sockets []socketFile, paths []string) (_ *connection, silent, failures []string) {
	for _, socket := range sockets {
		conn, err := dial(c.life, socket.path, c.opts)
		if errors.Is(err, errStandIn) {
			continue
		}
		if errors.Is(err, errNoHandshake) {
			c.mu.Lock()
			e.suspect = socket
			c.mu.Unlock()
		}
		if err != nil {
			silent, failures = append(silent, socket.path), append(failures, err.Error())
			continue
		}
		// If the file was replaced during the dial, who answered is not known.
		now := findSockets(paths)
		if i := slices.IndexFunc(now, socket.is); i >= 0 {
			conn.socket = now[i]
			return conn, silent, failures
		}
		conn.close()
		silent, failures = append(silent, socket.path), append(failures, socket.path+" was replaced while it was dialled")
	}
	return nil, silent, failures
}

// isAmong reports whether the connection's socket is still there, at the same path.
func (c *connection) isAmong(sockets []socketFile) bool {
	i := slices.IndexFunc(sockets, c.socket.is)
	return i >= 0 && sockets[i].path == c.socket.path
}
