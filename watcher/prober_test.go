package watcher

import (
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestHungMountHasOneProbeAndNeverHoldsItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var probes atomic.Int32
		answer, late := make(chan struct{}), make(chan time.Duration, 1)
		prober := NewProber(func(target Target, _ func()) (Usage, error) {
			if probes.Add(1); target.Path == "/hung" {
				<-answer
			}
			return Usage{TotalBytes: 1}, nil
		}, 5*time.Second)
		began := time.Now()
		for range 100 {
			result := prober.Probe(t.Context(), Target{Path: "/hung"}, Hooks{Late: func(took time.Duration) { late <- took }})
			assert.Equal(t, event.Unresponsive, result.Reason)
			assert.Equal(t, began, result.Began)
		}
		assert.Equal(t, 5*time.Second, time.Since(began), "only the first call waits")
		assert.EqualValues(t, 1, probes.Load())
		require.NoError(t, prober.Probe(t.Context(), Target{Path: "/well"}, Hooks{}).Err)

		time.Sleep(time.Second)
		close(answer)
		assert.Equal(t, 6*time.Second, <-late)
		assert.EqualValues(t, 1, prober.Probe(t.Context(), Target{Path: "/hung"}, Hooks{}).Usage.TotalBytes)
	})
}

func TestOurOwnTroublesSayNothingOfAMount(t *testing.T) {
	for _, err := range []error{unix.EMFILE, unix.ENOMEM, unix.EINTR, unix.ENOENT, ErrMoved, io.EOF} {
		assert.Empty(t, reasonFor(fmt.Errorf("probing: %w", err)), "%v", err)
	}
}

func TestEndlessFilesystemDoesNotOverflow(t *testing.T) {
	assert.EqualValues(t, math.MaxInt64, product(1<<60, 4096))
	assert.EqualValues(t, 8192, product(2, 4096))
}
