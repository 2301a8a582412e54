package backlog

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestBlockedReaderCostsOneAnnouncedGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reading := make(chan struct{})
		var got, want []int
		var q *Queue[int]
		q = New(func(item int) { <-reading; got = append(got, item) }, func(lost int) { q.Put(-lost) })
		for i := range 1 + MaxItems + 10 { // the first is with the reader
			q.Put(i)
			synctest.Wait()
			want = append(want, i)
		}
		q.Flush() // gives up
		reading <- struct{}{}
		synctest.Wait()
		q.Put(0) // there is room for it, but it would split the gap
		assert.Equal(t, 11, q.Lost())

		close(reading)
		q.Flush()
		q.Put(7)
		q.Flush()
		assert.True(t, slices.Equal(append(want[:1+MaxItems], -11, 7), got), "the end: %v", got[MaxItems:])
	})
}
