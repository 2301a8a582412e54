package node

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Entry is an event and the time at which its line arrived.
type Entry struct {
	Event event.Event
	At    time.Time
}

// log parses the monitor's standard error as it is written.
type log struct {
	mu        sync.Mutex
	text      []byte
	parsed    int // bytes of text
	entries   []Entry
	malformed []error
	consumed  int // entries that Await has passed
	ended     bool
	changed   chan struct{} // closed at the next change, if anyone waits
}

func (l *log) Write(data []byte) (int, error) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, data...)
	for {
		line, _, whole := bytes.Cut(l.text[l.parsed:], []byte{'\n'})
		if !whole {
			break
		}
		l.parsed += len(line) + 1
		if e, err := event.Parse(line); err == nil {
			l.entries = append(l.entries, Entry{e, now})
		} else if !errors.Is(err, event.ErrUnknown) {
			l.malformed = append(l.malformed, fmt.Errorf("%q: %w", line, err))
		}
	}
	l.wake()
	return len(data), nil
}

func (l *log) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.wake()
}

func (l *log) wake() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// until waits for done, which is called with the lock held.
func (l *log) until(done func() bool) error {
	timeout := time.After(WaitLimit)
	for {
		l.mu.Lock()
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		found, ended, changed := done(), l.ended, l.changed
		l.mu.Unlock()
		if found {
			return nil
		}
		if ended {
			return errors.New("the monitor has ended")
		}
		select {
		case <-changed:
		case <-timeout:
			return fmt.Errorf("gave up after %s", WaitLimit)
		}
	}
}

func (l *log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

func (l *log) snapshot() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.entries)
}

func (l *log) malformedLines() []error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.malformed)
}
