package awake

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// pause lets time pass with the timer held back, as it is in a stopped process. The end-to-end tests use SIGSTOP.
func pause(s *Stopwatch, length time.Duration) {
	synctest.Wait()
	s.timer.Stop()
	time.Sleep(length)
	s.tick()
}

func TestStopwatchLeavesOutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expired atomic.Int32
		start := time.Now()
		s := AfterFunc(5*time.Second, func() { expired.Add(1) })
		defer s.Stop()
		time.Sleep(time.Second)
		assert.Equal(t, start, s.Began())

		pause(s, time.Hour)
		assert.Equal(t, time.Second+longestStep, s.Elapsed())
		time.Sleep(3 * time.Second)
		assert.Zero(t, expired.Load())
		time.Sleep(time.Second)
		assert.EqualValues(t, 1, expired.Load())

		pause(s, time.Hour)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, expired.Load())
		assert.WithinDuration(t, start.Add(2*time.Hour), s.Began(), 2*longestStep, "a hang's grace does not run out in a pause either")
	})
}

func TestContextEndsAsTheStandardOneDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := WithTimeout(t.Context(), time.Second)
		defer cancel()
		child, cancelChild := context.WithCancel(ctx)
		defer cancelChild()
		pause(ctx.(*timed).watch, time.Hour)
		assert.NoError(t, ctx.Err())
		deadline, _ := ctx.Deadline()
		<-child.Done()
		assert.Equal(t, deadline, time.Now())
		assert.Equal(t, context.DeadlineExceeded, child.Err())
		assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx))

		why := errors.New("the pod is being deleted")
		parent, fail := context.WithCancelCause(t.Context())
		ctx, cancel = WithTimeout(parent, time.Second)
		defer cancel()
		fail(why)
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.Equal(t, why, context.Cause(ctx))
	})
}
