package registry

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
)

func TestUnmountWaitsForAProbeToLetGo(t *testing.T) {
	// Any mount will do, since the probe is ours.
	id, path := volume.ID{Driver: "d", Handle: "v"}, "/proc"
	probing, letGo := make(chan struct{}, 1), make(chan struct{})
	volumes, err := NewVolumes(VolumeOptions{PollOnly: true, Probe: func(watcher.Target, func()) (watcher.Usage, error) {
		select {
		case probing <- struct{}{}:
		default:
		}
		<-letGo
		return watcher.Usage{}, nil
	}})
	require.NoError(t, err)
	volumes.Expect(id, volume.Target, path)
	var running sync.WaitGroup
	running.Go(func() { volumes.Run(t.Context()) })
	t.Cleanup(running.Wait)
	<-probing

	var released atomic.Bool
	time.AfterFunc(touchTimeout/10, func() { released.Store(true); close(letGo) })
	end, err := volumes.Begin(t.Context(), Call{Volume: id, Kind: volume.Target, Path: path, Teardown: true})
	require.NoError(t, err)
	assert.True(t, released.Load())
	end(true)
}

// Counted twice, one call's end would let a repair begin in the middle of another call.
func TestSecondEndOrReleaseDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		volumes, err := NewVolumes(VolumeOptions{})
		require.NoError(t, err)
		call := Call{Volume: volume.ID{Driver: "d", Handle: "v"}, Kind: volume.Target, Path: t.TempDir()}
		acquire := func() (*Lease, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			t.Cleanup(cancel)
			_, lease, err := volumes.Acquire(ctx, call.Volume)
			return lease, err
		}
		endFirst, err := volumes.Begin(t.Context(), call)
		require.NoError(t, err)
		endSecond, err := volumes.Begin(t.Context(), call)
		require.NoError(t, err)

		endFirst(true)
		endFirst(false)
		_, err = acquire()
		require.ErrorIs(t, err, context.DeadlineExceeded, "the second call is still under way")

		endSecond(true)
		endSecond(true)
		first, err := acquire()
		require.NoError(t, err)
		first.Release()
		second, err := acquire()
		require.NoError(t, err)
		defer second.Release()
		first.Release()
		_, err = acquire()
		require.ErrorIs(t, err, context.DeadlineExceeded, "the second lease is still held")
	})
}
