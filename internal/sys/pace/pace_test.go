package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestStormOfSignalsGetsAFixedShareAndTheLastIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cost, storm = 20 * time.Millisecond, 100 * time.Second
		wanted := NewSignal()
		var runs []time.Time
		go Run(t.Context(), wanted, func() {
			runs = append(runs, time.Now())
			time.Sleep(cost)
		})
		began := time.Now()
		var last time.Time
		for time.Since(began) < storm {
			last = time.Now()
			wanted.Send()
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(longestWait)
		synctest.Wait()
		assert.Equal(t, began.Add(burst), runs[0])
		assert.InDelta(t, int((storm+credit)/cost/rest), len(runs), 3)
		assert.False(t, runs[len(runs)-1].Before(last))
	})
}
