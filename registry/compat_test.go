package registry

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Nothing of ours calls these methods, and the comparison of the API sees only their signatures.
func TestDeprecatedLeaseMethodsStillServeARepair(t *testing.T) {
	// Any mount will do, since the probe is ours.
	id, path := volume.ID{Driver: "d", Handle: "v"}, "/proc"
	var repaired atomic.Bool
	events := make(chan event.Event, 100)
	volumes, err := NewVolumes(VolumeOptions{
		PollOnly: true,
		Events: func(e event.Event) {
			switch e.(type) {
			case event.VolumeUnhealthy, event.VolumeRecovered:
				events <- e
			}
		},
		Probe: func(watcher.Target, func()) (watcher.Usage, error) {
			if repaired.Load() {
				return watcher.Usage{}, nil
			}
			return watcher.Usage{}, unix.ENOTCONN
		},
	})
	require.NoError(t, err)
	volumes.Expect(id, volume.Target, path)
	var running sync.WaitGroup
	running.Go(func() { volumes.Run(t.Context()) })
	t.Cleanup(running.Wait)
	require.IsType(t, event.VolumeUnhealthy{}, <-events)

	ctx, lease, err := volumes.Acquire(t.Context(), id)
	require.NoError(t, err)
	defer lease.Release()
	require.NoError(t, lease.CatchUp(true))
	paths, err := lease.Mounted()
	require.NoError(t, err)
	assert.Equal(t, []string{path}, paths)
	for _, read := range []func(context.Context) (volume.Volume, error){lease.Known, lease.Check} {
		v, err := read(ctx)
		require.NoError(t, err)
		assert.Equal(t, event.Disconnected, v.Reason)
	}

	repaired.Store(true)
	lease.Supersede(nil)
	lease.Record(Outcome{Action: event.ActionRemount, OpenFiles: 2, WorkingDirs: 1})
	v, err := lease.Verify(ctx)
	require.NoError(t, err)
	require.Equal(t, volume.Healthy, v.Condition)
	recovered, _ := (<-events).(event.VolumeRecovered)
	assert.Equal(t, event.ActionRemount, recovered.Action)
	assert.Equal(t, []int{2, 1}, []int{recovered.OpenFiles, recovered.WorkingDirs})
}
