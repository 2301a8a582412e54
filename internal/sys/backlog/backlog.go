package backlog

import (
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// MaxBytes of lines can wait in a Writer.
	MaxBytes = 4 << 20
	// MaxItems can wait in any other Queue.
	MaxItems = 8192
	// flushTime is how long Flush waits, and so how long a blocked log delays an exit.
	flushTime = 2 * time.Second
)

// Queue delivers items in order. It has a goroutine only while some are waiting.
type Queue[T any] struct {
	deliver  func(T)
	announce func(lost int)
	sizeOf   func(T) int
	limit    int

	mu      sync.Mutex
	waiting []T
	size    int
	// gap counts the items dropped since the queue was last empty, and lost all that ever were.
	gap, lost int
	// idle is closed when the goroutine ends, and nil while there is none.
	idle chan struct{}
}

// New returns a Queue of at most MaxItems. Once it is full it drops every item until the reader has
// caught up, so that the loss is one gap. It then calls announce, which may Put.
func New[T any](deliver func(T), announce func(lost int)) *Queue[T] {
	return &Queue[T]{deliver: deliver, announce: announce, sizeOf: func(T) int { return 1 }, limit: MaxItems}
}

// Put never waits.
func (q *Queue[T]) Put(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.gap > 0 || q.size >= q.limit {
		q.gap++
		q.lost++
		return
	}
	q.waiting, q.size = append(q.waiting, item), q.size+q.sizeOf(item)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.drain()
	}
}

func (q *Queue[T]) drain() {
	for step := q.next(); step != nil; step = q.next() {
		step()
	}
}

// next returns what to do without the lock, or nil if there is nothing.
func (q *Queue[T]) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch gap := q.gap; {
	case len(q.waiting) > 0:
		item := q.waiting[0]
		clear(q.waiting[:1])
		q.waiting, q.size = q.waiting[1:], q.size-q.sizeOf(item)
		return func() { q.deliver(item) }
	case gap > 0:
		q.gap = 0
		return func() { q.announce(gap) }
	default:
		close(q.idle)
		q.waiting, q.idle = nil, nil
		return nil
	}
}

// Lost counts the items that have been dropped, announced or not.
func (q *Queue[T]) Lost() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lost
}

// Flush waits until all is delivered, but no longer than two seconds.
func (q *Queue[T]) Flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(flushTime):
		}
	}
}

// Writer is a Queue of at most MaxBytes. Each Write is an item, and so should be a line.
type Writer struct{ Queue[[]byte] }

// NewWriter ignores the errors of out, since a log that fails must stop nothing.
func NewWriter(out io.Writer, announce func(lost int)) *Writer {
	return &Writer{Queue[[]byte]{
		deliver: func(line []byte) { _, _ = out.Write(line) }, announce: announce,
		sizeOf: func(line []byte) int { return len(line) }, limit: MaxBytes,
	}}
}

// Write never waits, and never fails.
func (w *Writer) Write(line []byte) (int, error) {
	w.Put(slices.Clone(line))
	return len(line), nil
}
