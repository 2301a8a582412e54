package monitor

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// drain returns what has been sent, once every goroutine waits.
func drain[T any](sent chan T) (all []T) {
	for synctest.Wait(); len(sent) > 0; {
		all = append(all, <-sent)
	}
	return all
}

func TestHeartbeatRestatesTheOldestOutagesEachMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		heart := &Heart{
			Volumes: func() []registry.Volume {
				volumes := []registry.Volume{{Condition: registry.Healthy}, {Condition: registry.Unknown}}
				for age := range 12 {
					volumes = append(volumes, registry.Volume{
						Condition: registry.Unhealthy, Outage: fmt.Sprint(age), Since: start.Add(-time.Duration(age) * time.Hour),
					})
				}
				return volumes
			},
			Providers: func() []registry.ClientStatus { return []registry.ClientStatus{{Up: true}, {}, {}} },
			Paused:    func() bool { return true },
		}
		for _, e := range []event.Event{event.WatchDegraded{}, event.WatchDegraded{}, event.WatchRestored{}} {
			heart.Observe(e)
		}
		beats := make(chan event.Heartbeat, 10)
		go heart.Run(t.Context(), func(e event.Event) { beats <- e.(event.Heartbeat) })
		time.Sleep(3*time.Minute - time.Second)
		got := drain(beats)
		require.Len(t, got, 2)

		beat := got[1]
		require.Len(t, beat.Outages, maxRestated)
		assert.Equal(t, "11", beat.Outages[0].Outage)
		assert.Equal(t, event.Duration(11*time.Hour+2*time.Minute), beat.Outages[0].Downtime)
		beat.Outages = nil
		assert.Equal(t, event.Heartbeat{Volumes: 14, Unhealthy: 12, Providers: 3, ProvidersDown: 2, Degraded: 1, Paused: true}, beat)
	})
}

func TestPauseIsNoticedOnceWhetherOrNotItIsAnnounced(t *testing.T) {
	pause := Pause{StateDir: t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		changes := make(chan bool, 10)
		watch := &PauseWatch{Pause: pause, Changed: func(on bool) { changes <- on }}
		go watch.Run(t.Context())
		assert.Empty(t, drain(changes))

		require.NoError(t, pause.Set(true))
		watch.Look()
		assert.Equal(t, []bool{true}, drain(changes))
		time.Sleep(2 * pauseEvery)
		assert.Empty(t, drain(changes))

		require.NoError(t, pause.Set(false))
		require.NoError(t, pause.Set(false))
		time.Sleep(pauseEvery)
		assert.Equal(t, []bool{false}, drain(changes))
	})
}

// slow takes a second to start and another to stop.
func slow(name string, steps chan<- string) Service {
	started := make(chan struct{})
	return Loop(func(ctx context.Context) {
		steps <- name + " starts"
		time.Sleep(time.Second)
		steps <- name + " is ready"
		close(started)
		<-ctx.Done()
		steps <- name + " stops"
		time.Sleep(time.Second)
		steps <- name + " has ended"
	}, started)
}

func TestStagesStartInOrderAndStopInReverse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		steps := make(chan string, 10)
		require.NoError(t, RunStages(ctx, func() { steps <- "started"; stop() }, []Service{slow("a", steps)}, []Service{slow("b", steps)}))
		assert.Equal(t, []string{
			"a starts", "a is ready", "b starts", "b is ready", "started", "b stops", "b has ended", "a stops", "a has ended",
		}, drain(steps))
	})
}

func TestServiceThatFailsStopsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps, failure := make(chan string, 10), errors.New("failure")
		failing := Service{Run: func(context.Context) error { return failure }, Started: make(chan struct{})}
		err := RunStages(t.Context(), func() { steps <- "started" }, []Service{slow("a", steps)}, []Service{failing}, []Service{slow("c", steps)})
		assert.ErrorIs(t, err, failure)
		assert.Equal(t, []string{"a starts", "a is ready", "a stops", "a has ended"}, drain(steps))
	})
}
