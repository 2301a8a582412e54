package queue

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFailingKeyBacksOffAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New[string]()
		var failures atomic.Int32
		var repaired atomic.Bool
		othersFail := make(chan bool, 1)
		go q.Run(t.Context(), func(key string) error {
			if key == "good" {
				othersFail <- q.OthersFail(key)
			} else if !repaired.Load() {
				failures.Add(1)
				return errors.New("failure")
			}
			return nil
		})
		q.Add("bad")
		time.Sleep(time.Hour)
		assert.InDelta(t, 155, failures.Load(), 35, "the wait grows to between 20 and 30 s")

		before := time.Now()
		q.Add("good")
		assert.True(t, <-othersFail)
		assert.Equal(t, before, time.Now())

		repaired.Store(true)
		time.Sleep(time.Minute)
		assert.Zero(t, q.Failures("bad"))
		q.Add("good")
		assert.False(t, <-othersFail)
	})
}
