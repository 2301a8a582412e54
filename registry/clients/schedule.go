package clients

import "time"

// A socket's create event comes at bind, before listen, and no second event
// follows. So a socket that does not answer is tried again: at once, then at
// doubling intervals, for about four seconds or as long as anyone waits for it.
const (
	dialRetriesAtOnce = 2
	dialRetries       = 24
	dialRetryShortest = 100 * time.Microsecond
	dialRetryLongest  = 400 * time.Millisecond
	// steadyAfter is the age from which the loss of a connection starts the
	// intervals afresh. A server that hangs up on everyone is not dialled in a loop.
	steadyAfter = time.Second
)

// requestScan returns a channel that is closed when a scan that began after
// this call has ended. Like every method in this file, it needs c.mu held.
func (c *Cache) requestScan(e *entry) <-chan struct{} {
	if e.nextScan == nil {
		e.nextScan = make(chan struct{})
	}
	if !e.scanning {
		e.scanning = true
		c.spawn(func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.scanWhileRequested(e)
		})
	}
	return e.nextScan
}

func (c *Cache) scanWhileRequested(e *entry) {
	for e.nextScan != nil && c.life.Err() == nil {
		done := e.nextScan
		e.nextScan = nil
		e.stopRetry()
		was := e.path
		c.mu.Unlock()
		c.scan(e)
		c.mu.Lock()
		// Finding nothing again is no news, or whoever answers Changed with a Get would never rest.
		if c.life.Err() == nil && (e.err == nil || e.path != was) {
			c.announce()
		}
		close(done)
	}
	e.scanning = false
	c.forgetIfUnknown(e)
}

// planRetry follows a scan. silent says that it met a socket that did not answer.
func (c *Cache) planRetry(e *entry, silent bool) {
	awaited := e.conn == nil && e.waiters > 0
	switch {
	case silent && (awaited || e.retries < dialRetries):
		c.retry(e)
	case awaited && !c.running:
		c.scanAfter(e, c.opts.PollInterval)
	}
}

// retry scans after the next of the doubling intervals.
func (c *Cache) retry(e *entry) {
	doublings := e.retries - dialRetriesAtOnce
	e.retries = min(e.retries+1, dialRetries)
	if doublings < 0 {
		c.requestScan(e)
		return
	}
	c.scanAfter(e, min(dialRetryShortest<<doublings, dialRetryLongest))
}

func (c *Cache) scanAfter(e *entry, delay time.Duration) {
	e.stopRetry()
	if c.life.Err() != nil {
		return
	}
	e.timer = time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.entries[e.name] == e {
			c.requestScan(e)
		}
	})
}

func (e *entry) stopRetry() {
	if e.timer != nil {
		e.timer.Stop()
	}
}
