package registry

import (
	"context"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/csi-medic/csi-medic/watcher/event"
)

type clientState int

const (
	clientUnknown   clientState = iota // it has never answered
	clientUp                           // it answers
	clientUnhealthy                    // it takes connections, and fails its health check
	clientLost                         // it answered once
)

// clientEntry is what is known of one name. Clients.mu guards it, and must be
// held for every method in this file but keep.
type clientEntry struct {
	name  string
	state clientState
	since time.Time
	// path is where the name last answered; failing that, where its dead socket lies.
	path string
	conn *clientConn
	// connected is closed and replaced whenever conn is set.
	connected chan struct{}
	// err says why the last scan found nothing. It is nil if it found something.
	err error
	// suspect is a socket that hung or failed a health check. It is tried last.
	suspect clientSocket

	// callers counts those in borrow, and waiters those of them that wait for an answer.
	callers, waiters int

	scanning bool
	nextScan chan struct{}
	retries  int
	timer    *time.Timer
	// watches holds the means to stop the watch on each socket outside the cache's directories.
	watches map[string]context.CancelFunc
}

func (e *clientEntry) subject() event.Provider {
	return event.Provider{Name: e.name, Socket: e.path}
}

func (c *Clients) entry(name string) *clientEntry {
	e := c.entries[name]
	if e == nil {
		e = &clientEntry{name: name, since: time.Now(), connected: make(chan struct{})}
		c.entries[name] = e
	}
	return e
}

// forgetIfUnknown keeps names that were only asked for from filling the cache.
func (c *Clients) forgetIfUnknown(e *clientEntry) {
	if e.path == "" && e.callers == 0 && !e.scanning && len(e.watches) == 0 {
		e.stopRetry()
		delete(c.entries, e.name)
	}
}

func (c *Clients) setState(e *clientEntry, state clientState) {
	e.state, e.since = state, time.Now()
	c.announce()
}

// adopt makes conn the cached connection.
func (c *Clients) adopt(e *clientEntry, conn *clientConn) {
	if c.life.Err() != nil {
		conn.close()
		return
	}
	if e.conn != nil {
		c.evict(e, event.SocketChanged)
	}
	conn.evicted, conn.evict = context.WithCancel(c.life)
	e.conn = conn
	close(e.connected)
	e.connected = make(chan struct{})
	c.spawn(func() { c.keep(e, conn) })
	if e.state != clientUnhealthy || !conn.socket.is(e.suspect) {
		c.markUp(e)
	}
}

// markUp records that the name answers on its cached connection.
func (c *Clients) markUp(e *clientEntry) {
	from := e.path
	e.path = e.conn.socket.path
	if e.conn.socket.is(e.suspect) {
		e.suspect = clientSocket{}
	}
	if e.state != clientUnknown && from != e.path {
		c.events.Emit(event.ProviderMoved{Provider: e.subject(), From: from})
	} else {
		c.events.Emit(event.ProviderFound{Provider: e.subject()})
	}
	c.setState(e, clientUp)
	if c.opts.OnAnswer != nil {
		c.spawn(func() { c.opts.OnAnswer(e.name) })
	}
}

// markDown records that nothing answers. dead is the best socket that lies there, if any.
func (c *Clients) markDown(e *clientEntry, dead string) {
	switch e.state {
	case clientUnknown:
		e.path = dead
	case clientUp, clientUnhealthy:
		c.events.Emit(event.ProviderLost{Provider: e.subject()})
		c.setState(e, clientLost)
	case clientLost:
	}
}

// evict drops the cached connection. It is closed once its calls have ended.
func (c *Clients) evict(e *clientEntry, cause event.Cause) {
	if time.Since(e.conn.opened) > steadyAfter {
		e.retries = 0
	}
	e.conn.evict()
	e.conn = nil
	// Each check of a provider that stays unhealthy evicts, but changes no state.
	if e.state != clientUnhealthy || cause != event.HealthCheckFailed {
		c.events.Emit(event.ClientEvicted{Provider: e.subject(), Cause: cause})
	}
}

// keep owns a cached connection: it evicts it when it breaks, and closes it after its last call.
func (c *Clients) keep(e *clientEntry, conn *clientConn) {
	conn.grpc.WaitForStateChange(conn.evicted, connectivity.Ready)
	c.mu.Lock()
	if e.conn == conn && c.life.Err() == nil {
		c.evict(e, event.ConnectionLost)
		c.retry(e)
	}
	c.mu.Unlock()

	defer context.AfterFunc(c.life, conn.close)()
	conn.calls.Wait()
	conn.close()
}
