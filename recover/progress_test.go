package recover

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestGraceThatKeepsBeginningAgainStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{HangGrace: 2 * time.Minute, StallAfter: time.Minute, CallTimeout: time.Minute}
		var s standing
		began := time.Now()
		for range 2 {
			s.update(Progress{Outage: "o", Cause: event.HangGrace}, began, opts)
			assert.Equal(t, 3*time.Minute, s.stallAt.Sub(began))
			time.Sleep(time.Minute)
		}
		s.update(Progress{Outage: "o", Cause: event.InProgress}, began, opts)
		assert.Equal(t, 2*time.Minute, time.Until(s.stallAt), "the attempt after a grace has its whole time")
	})
}
