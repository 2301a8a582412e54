package registry

import (
	"sync"
	"sync/atomic"
	"testing"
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
