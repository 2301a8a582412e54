package subprocess

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestRestartsBackOffUntilARunLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		const quickRuns = 12
		var waits []time.Duration
		var due time.Time
		opts := Options{Exited: func(_ error, wait time.Duration) { waits, due = append(waits, wait), time.Now().Add(wait) }}
		require.NoError(t, supervise(ctx, opts, make(chan struct{}), func(started func()) error {
			assert.False(t, time.Now().Before(due))
			switch len(waits) {
			case 0: // later runs that fail to start are tried again
				started()
			case quickRuns:
				started()
				time.Sleep(time.Hour)
			case quickRuns + 1:
				stop()
			}
			return errors.New("ended")
		}))
		require.Len(t, waits, quickRuns+1)
		for i, wait := range waits[:quickRuns] {
			assert.InEpsilon(t, min(firstWait<<i, longestWait), wait, 0.51)
		}
		assert.InEpsilon(t, firstWait, waits[quickRuns], 0.51)
	})
}

func TestEveryLineIsLoggedAndKnownEventsAreHandedOn(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	text := "not JSON\n" + `{"event":"OfALaterRelease"}` + "\n" + `{"event":"MonitorStarted","version":"` + long + "\"}\ncut short"
	var log strings.Builder
	var events []event.Event
	starts := 0
	last := readLog(strings.NewReader(text), Options{Log: &log, Events: func(e event.Event) { events = append(events, e) }}, func() { starts++ })
	assert.Equal(t, text, log.String())
	assert.Equal(t, []event.Event{event.MonitorStarted{Version: long}}, events)
	assert.Equal(t, 1, starts)
	assert.Equal(t, "cut short", string(last))
}
