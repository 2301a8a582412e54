package inflight

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCallersShareOneCallAndItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group Group[string, int]
		first, finish := group.Join("a", 3*time.Second)
		require.NotNil(t, finish)
		time.Sleep(time.Second)
		second, again := group.Join("a", 3*time.Second)
		assert.Nil(t, again)
		_, other := group.Join("b", 3*time.Second)
		assert.NotNil(t, other)

		_, finished := second.Wait(t.Context())
		assert.False(t, finished)
		began, _ := first.Age()
		assert.Equal(t, 3*time.Second, time.Since(began))

		finish(7)
		result, finished := second.Wait(t.Context())
		assert.True(t, finished)
		assert.Equal(t, 7, result)
		_, next := group.Join("a", 3*time.Second)
		assert.NotNil(t, next)
	})
}
