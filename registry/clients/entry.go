package clients

import (
	"context"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/csi-medic/csi-medic/watcher/event"
)

type state int

const (
	stateUnknown   state = iota // it has never answered
	stateUp                     // it answers
	stateUnhealthy              // it takes connections, and fails its health check
	stateLost                   // it answered once
	stateRestored               // it answered an earlier process, and has not been looked for yet
)

// entry is what is known of one name. Cache.mu guards it, and must be
// held for every method in this file but keep.
type entry struct {
	name  string
	state state
	since time.Time
	// path is where the name last answered; failing that, where its dead socket lies.
	path string
	// restored keeps the name listed even if it has no path.
	restored bool
	conn     *connection
	// connected is closed and replaced whenever conn is set.
	connected chan struct{}
	// err says why the last scan found nothing. It is nil if it found something.
	err error
	// suspect is a socket that hung or failed a health check. It is tried last.
	suspect socketFile

	// callers counts those in borrow, and waiters those of them that wait for an answer.
	callers, waiters int

	scanning bool
	nextScan chan struct{}
	retries  int
	timer    *time.Timer
	// watches holds the means to stop the watch on each socket outside the cache's directories.
	watches map[string]context.CancelFunc
}

func (e *entry) subject() event.Provider {
	return event.Provider{Name: e.name, Socket: e.path}
}

// known tells a name that exists from one that was only asked for.
func (e *entry) known() bool { return e.path != "" || e.restored }

func (c *Cache) entry(name string) *entry {
	e := c.entries[name]
	if e == nil {
		e = &entry{name: name, since: time.Now(), connected: make(chan struct{})}
		c.entries[name] = e
	}
	return e
}

// forgetIfUnknown keeps names that were only asked for from filling the cache.
func (c *Cache) forgetIfUnknown(e *entry) {
	if !e.known() && e.callers == 0 && !e.scanning && len(e.watches) == 0 {
		e.stopRetry()
		delete(c.entries, e.name)
	}
}

func (c *Cache) setState(e *entry, to state) {
	e.state, e.since = to, time.Now()
	c.announce()
}

// adopt makes conn the cached connection.
func (c *Cache) adopt(e *entry, conn *connection) {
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
	if e.state != stateUnhealthy || !conn.socket.is(e.suspect) {
		c.markUp(e)
	}
}

// markUp records that the name answers on its cached connection.
func (c *Cache) markUp(e *entry) {
	from := e.path
	e.path = e.conn.socket.path
	if e.conn.socket.is(e.suspect) {
		e.suspect = socketFile{}
	}
	if e.state != stateUnknown && from != e.path {
		c.events.Emit(event.ProviderMoved{Provider: e.subject(), From: from})
	} else {
		c.events.Emit(event.ProviderFound{Provider: e.subject()})
	}
	c.setState(e, stateUp)
	if c.opts.OnAnswer != nil {
		c.spawn(func() { c.opts.OnAnswer(e.name) })
	}
}

// markDown records that nothing answers. dead is the best socket that lies there, if any.
func (c *Cache) markDown(e *entry, dead string) {
	switch e.state {
	case stateUnknown:
		e.path = dead
	case stateUp, stateUnhealthy:
		c.events.Emit(event.ProviderLost{Provider: e.subject()})
		c.setState(e, stateLost)
	case stateRestored:
		c.events.Emit(event.ProviderLost{Provider: e.subject()})
		e.state = stateLost
	case stateLost:
	}
}

// evict drops the cached connection. It is closed once its calls have ended.
func (c *Cache) evict(e *entry, cause event.Cause) {
	if time.Since(e.conn.opened) > steadyAfter {
		e.retries = 0
	}
	e.conn.evict()
	e.conn = nil
	// Each check of a provider that stays unhealthy evicts, but changes no state.
	if e.state != stateUnhealthy || cause != event.HealthCheckFailed {
		c.events.Emit(event.ClientEvicted{Provider: e.subject(), Cause: cause})
	}
}

// keep owns a cached connection: it evicts it when it breaks, and closes it after its last call.
func (c *Cache) keep(e *entry, conn *connection) {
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
