package pause

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPauseIsNoticedOnceWhetherOrNotItIsAnnounced(t *testing.T) {
	stop := Switch{StateDir: t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		changes := make(chan bool, 10)
		watch := &Watch{Switch: stop, Changed: func(on bool) { changes <- on }}
		go watch.Run(t.Context())
		synctest.Wait()
		assert.Empty(t, changes)

		require.NoError(t, stop.Set(true))
		watch.Poll()
		assert.Len(t, changes, 1)
		time.Sleep(2 * pollEvery)
		assert.Len(t, changes, 1)

		require.NoError(t, stop.Set(false))
		require.NoError(t, stop.Set(false))
		time.Sleep(pollEvery)
		synctest.Wait()
		require.Len(t, changes, 2)
		assert.Equal(t, []bool{true, false}, []bool{<-changes, <-changes})
	})
}
