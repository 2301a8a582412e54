package recover

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestBackoffDoublesWithJitterUpToAMinute(t *testing.T) {
	r := newRetry()
	r.outageOpened()
	assert.Zero(t, r.notBefore, "the first attempt starts at once")
	for i := range 15 {
		wait := r.failed(io.EOF)
		assert.InEpsilon(t, min(firstWait<<i, time.Minute), wait, 0.201)
		assert.LessOrEqual(t, wait, time.Minute)
	}
	r.reset()
	assert.InEpsilon(t, firstWait, r.failed(io.EOF), 0.201)
	refused := fmt.Errorf("mounting: %w", errors.Join(status.Error(codes.Unauthenticated, "no")))
	assert.Equal(t, time.Minute, r.failed(refused))
}

func TestFlappingVolumeWaitsItsBackoffUntilItCalms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetry()
		outage := func() time.Duration {
			r.outageOpened()
			wait := max(time.Until(r.notBefore), 0)
			time.Sleep(wait + time.Second)
			r.repaired()
			return wait
		}
		for range 6 {
			assert.Zero(t, outage())
		}
		for i := range 4 {
			assert.InEpsilon(t, firstWait<<i, outage(), 0.201)
		}
		time.Sleep(time.Minute)
		assert.Zero(t, outage())
	})
}
