package registry

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlySomeChecksBeginTogetherAndThoseThatHangMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		s := newScheduler()
		s.check = func(ctx context.Context, _ *tracked, _ time.Duration) { begun.Add(1); <-ctx.Done() }
		s.start(t.Context())
		for range maxChecks + 10 {
			s.wake(&tracked{turn: make(chan struct{}, 1)})
		}
		synctest.Wait()
		assert.EqualValues(t, maxChecks, begun.Load())
		time.Sleep(placeLife)
		synctest.Wait()
		assert.EqualValues(t, maxChecks+10, begun.Load())
	})
}
