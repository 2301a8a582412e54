package monitor

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// drain returns what has been sent, once every goroutine waits.
func drain[T any](sent chan T) (all []T) {
	for synctest.Wait(); len(sent) > 0; {
		all = append(all, <-sent)
	}
	return all
}

// slow takes a second to start and another to stop.
func slow(name string, steps chan<- string) service {
	started := make(chan struct{})
	return loop(func(ctx context.Context) {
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
		require.NoError(t, runStages(ctx, func() { steps <- "started"; stop() }, []service{slow("a", steps)}, []service{slow("b", steps)}))
		assert.Equal(t, []string{
			"a starts", "a is ready", "b starts", "b is ready", "started", "b stops", "b has ended", "a stops", "a has ended",
		}, drain(steps))
	})
}

func TestServiceThatFailsStopsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps, failure := make(chan string, 10), errors.New("failure")
		failing := service{run: func(context.Context) error { return failure }, started: make(chan struct{})}
		err := runStages(t.Context(), func() { steps <- "started" }, []service{slow("a", steps)}, []service{failing}, []service{slow("c", steps)})
		assert.ErrorIs(t, err, failure)
		assert.Equal(t, []string{"a starts", "a is ready", "a stops", "a has ended"}, drain(steps))
	})
}
