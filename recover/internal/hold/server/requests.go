package server

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/recover/internal/hold/device"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

// The bounds on one connection's requests.
const (
	maxPending      = 4096
	maxPendingBytes = 64 << 20
	// maxRunning is how many are carried out side by side. Each takes a thread.
	maxRunning = 32
)

// checkEvery is how often it is asked whether a request that waits holds up a process that must not wait.
const checkEvery = 200 * time.Millisecond

// requests holds those that have been read and not answered.
type requests struct {
	connection *device.Connection
	running    chan struct{}
	// check is called every so often while there are any.
	check func()

	mu       sync.Mutex
	byUnique map[uint64]*pending
	bytes    int
	checking bool
}

type pending struct {
	*wire.Request
	read time.Time
	// The lock of requests guards these.
	interrupted, running bool
}

func newRequests(connection *device.Connection, check func()) *requests {
	return &requests{connection: connection, check: check, running: make(chan struct{}, maxRunning), byUnique: map[uint64]*pending{}}
}

// add returns nil if there are too many.
func (q *requests) add(r *wire.Request) *pending {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.byUnique) >= maxPending || q.bytes+len(r.Data) > maxPendingBytes {
		return nil
	}
	p := &pending{Request: r, read: time.Now()}
	q.byUnique[r.Unique], q.bytes = p, q.bytes+len(r.Data)
	q.keepChecking()
	return p
}

func (q *requests) keepChecking() {
	if q.checking || len(q.byUnique) == 0 {
		return
	}
	q.checking = true
	time.AfterFunc(checkEvery, func() {
		q.check()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.checking = false
		q.keepChecking()
	})
}

// interrupt notes that the caller has had a signal. It is not answered for that: the call would
// fail with EINTR even under SA_RESTART.
func (q *requests) interrupt(unique uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.byUnique[unique]; p != nil {
		p.interrupted = true
	}
}

// begin waits for a thread. It reports false if the request has been answered meanwhile, and so must not be carried out.
func (q *requests) begin(p *pending) bool {
	q.running <- struct{}{}
	q.mu.Lock()
	defer q.mu.Unlock()
	if p.running = q.byUnique[p.Unique] == p; !p.running {
		<-q.running
	}
	return p.running
}

// pause follows a begin that reported true.
func (q *requests) pause(p *pending) {
	<-q.running
	q.mu.Lock()
	defer q.mu.Unlock()
	p.running = false
}

// finish answers a request, unless that has been done.
func (q *requests) finish(p *pending, body []byte, errno unix.Errno) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.send(p, body, errno)
}

func (q *requests) send(p *pending, body []byte, errno unix.Errno) {
	if q.byUnique[p.Unique] != p {
		return
	}
	delete(q.byUnique, p.Unique)
	q.bytes -= len(p.Data)
	var sent func()
	if p.Op == wire.Read {
		sent = func() { recycle(body) }
	}
	q.connection.Write(wire.Reply(p.Unique, errno, body), sent)
}

// olderThan returns copies of the requests that have waited so long.
func (q *requests) olderThan(age time.Duration) (found []pending) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range q.byUnique {
		if time.Since(p.read) >= age {
			found = append(found, *p)
		}
	}
	return found
}

// refuse fails a request, unless it is a change that may be taking effect.
func (q *requests) refuse(unique uint64, errno unix.Errno) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if p := q.byUnique[unique]; p != nil && (!p.running || !p.Changes()) {
		q.send(p, nil, errno)
	}
}
