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
		first, finish := group.Join("a")
		require.NotNil(t, finish)
		time.Sleep(time.Second)
		second, again := group.Join("a")
		assert.Nil(t, again)
		_, other := group.Join("b")
		assert.NotNil(t, other)

		_, finished := second.Wait(t.Context(), 3*time.Second)
		assert.False(t, finished)
		assert.Equal(t, 3*time.Second, time.Since(first.Began))

		finish(7)
		result, finished := second.Wait(t.Context(), 3*time.Second)
		assert.True(t, finished)
		assert.Equal(t, 7, result)
		_, next := group.Join("a")
		assert.NotNil(t, next)
	})
}
