package degraded

import (
	"sync"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Watch turns a series of results into WatchDegraded and WatchRestored events.
// It starts as working, and is safe for concurrent use.
type Watch struct {
	Events event.Sink
	// Source and Path name what is watched in the events.
	Source event.Source
	Path   string

	mu      sync.Mutex
	failing bool
}

// Note takes the result of one try, nil for success. If that is a change, it
// emits the event and returns true.
func (w *Watch) Note(err error) (changed bool) {
	// Held while emitting, so that the last event always tells the present state.
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failing == (err != nil) {
		return false
	}
	if w.failing = err != nil; w.failing {
		w.Events.Emit(event.WatchDegraded{Source: w.Source, Path: w.Path, Error: err.Error()})
	} else {
		w.Events.Emit(event.WatchRestored{Source: w.Source, Path: w.Path})
	}
	return true
}
