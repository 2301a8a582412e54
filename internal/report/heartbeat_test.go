package report

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestHeartbeatRestatesTheOldestOutagesEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		board := NewBoard(Identity{}, Sources{
			Volumes: func() []volume.Volume {
				volumes := []volume.Volume{{Condition: volume.Healthy}, {Condition: volume.Unknown}, impaired("a"), impaired("b")}
				for age := range 12 {
					volumes = append(volumes, volume.Volume{
						Condition: volume.Unhealthy, Outage: fmt.Sprint(age), Since: start.Add(-time.Duration(age) * time.Hour),
					})
				}
				return volumes
			},
			OldSockets: func() []providers.OldSocket { return nil },
			Providers:  func() []clients.Status { return []clients.Status{{Up: true}, {}, {}} },
			Paused:     func() bool { return true },
		})
		for _, e := range []event.Event{event.WatchDegraded{Path: "a"}, event.WatchDegraded{Path: "b"}, event.WatchRestored{Path: "a"}} {
			board.Observe(e)
		}
		beats := make(chan event.Heartbeat, 10)
		go board.Beat(t.Context(), func(e event.Event) { beats <- e.(event.Heartbeat) })
		time.Sleep(3*time.Minute - time.Second)
		require.Len(t, beats, 2)

		<-beats
		beat := <-beats
		require.Len(t, beat.Outages, maxRestated)
		assert.Equal(t, "11", beat.Outages[0].Outage)
		assert.Equal(t, event.Duration(11*time.Hour+2*time.Minute), beat.Outages[0].Downtime)
		beat.Outages = nil
		assert.Equal(t, event.Heartbeat{Volumes: 16, Unhealthy: 12, Unknown: 1, RestartsNeeded: 2, Providers: 3, ProvidersDown: 2, Degraded: 1, Paused: true}, beat)
	})
}
