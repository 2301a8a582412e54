package node

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Match selects events. [Volume.Match] is one, and [Where] makes others.
type Match func(event.Event) bool

// Where matches the events of type E for which a condition holds.
func Where[E event.Event](holds func(E) bool) Match {
	return func(e event.Event) bool {
		typed, ok := e.(E)
		return ok && holds(typed)
	}
}

// Entries returns every event so far, with its time of arrival.
func (m *Monitor) Entries() []Entry { return m.log.snapshot() }

// Await waits for the next matching E after the event that it last returned,
// of whatever type. A series of calls therefore asserts an order.
func Await[E event.Event](m *Monitor, matches ...Match) E {
	m.t.Helper()
	e, _ := AwaitAt[E](m, matches...)
	return e
}

// AwaitAt is Await, and also returns when the event's line arrived.
func AwaitAt[E event.Event](m *Monitor, matches ...Match) (e E, at time.Time) {
	m.t.Helper()
	l := &m.log
	err := l.until(func() bool {
		i := slices.IndexFunc(l.entries[l.consumed:], func(entry Entry) bool { return is[E](entry, matches) })
		if i >= 0 {
			l.consumed += i + 1
			e, at = l.entries[l.consumed-1].Event.(E), l.entries[l.consumed-1].At
		}
		return i >= 0
	})
	if err != nil {
		m.t.Fatalf("waiting for %T: %v", e, err)
	}
	return e, at
}

// AwaitCount waits until the whole log has at least n matching events, and
// returns them all. It suits events in no fixed order, and does not affect Await.
func AwaitCount[E event.Event](m *Monitor, n int, matches ...Match) []E {
	m.t.Helper()
	var found []E
	if err := m.log.until(func() bool { found = filter[E](m.log.entries, matches); return len(found) >= n }); err != nil {
		m.t.Fatalf("waiting for %d of %T, with %d so far: %v", n, *new(E), len(found), err)
	}
	return found
}

// All returns the matching events in the whole log so far.
func All[E event.Event](m *Monitor, matches ...Match) []E { return filter[E](m.Entries(), matches) }

func filter[E event.Event](entries []Entry, matches []Match) []E {
	var found []E
	for _, entry := range entries {
		if is[E](entry, matches) {
			found = append(found, entry.Event.(E))
		}
	}
	return found
}

func is[E event.Event](entry Entry, matches []Match) bool {
	_, ok := entry.Event.(E)
	return ok && !slices.ContainsFunc(matches, func(match Match) bool { return !match(entry.Event) })
}
