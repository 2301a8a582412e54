package degraded

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestOnlyChangesAreReported(t *testing.T) {
	var events []event.Event
	w := Watch{Events: func(e event.Event) { events = append(events, e) }, Source: event.SourceRelay, Path: "/p"}
	var changes []bool
	for _, err := range []error{nil, errors.New("first"), errors.New("second"), nil, nil, errors.New("third")} {
		changes = append(changes, w.Note(err))
	}
	assert.Equal(t, []bool{false, true, false, true, false, true}, changes)
	assert.Equal(t, []event.Event{
		event.WatchDegraded{Source: event.SourceRelay, Path: "/p", Error: "first"},
		event.WatchRestored{Source: event.SourceRelay, Path: "/p"},
		event.WatchDegraded{Source: event.SourceRelay, Path: "/p", Error: "third"},
	}, events)
}
