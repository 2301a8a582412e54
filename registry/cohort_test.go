package registry

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRepairsGoOnTogetherAndWaitLittleForOneThatIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c cohort
		var passed atomic.Int32
		gather := func(cost time.Duration) int {
			go func() { c.gather(t.Context(), cost); passed.Add(1) }()
			synctest.Wait()
			return int(passed.Swap(0))
		}
		c.join()
		assert.Equal(t, 1, gather(0), "one that is alone does not wait")

		c.join()
		c.join()
		assert.Equal(t, []int{0, 0, 3}, []int{gather(0), gather(0), gather(0)})

		assert.Equal(t, []int{0, 0}, []int{gather(0), gather(0)})
		c.leave()
		synctest.Wait()
		assert.EqualValues(t, 2, passed.Swap(0), "the third has ended")

		assert.Equal(t, 0, gather(time.Hour))
		time.Sleep(longestWait)
		synctest.Wait()
		assert.EqualValues(t, 1, passed.Load(), "the other hangs")
	})
}
