package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestWriterHoldsOffOnlyItsOwnOfManyVolumesThatHangTogether(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=100ms", "--probe-timeout=1s", "--hang-grace=1s")
	b.restart(b.configure(anywhere(false)))
	var volumes []*node.Volume
	var apps []*node.Container
	for range 6 {
		v, _, c := b.app()
		require.NoError(t, c.Open("/data/dir/file"))
		volumes, apps = append(volumes, v), append(apps, c)
	}
	const first = 4 // of those with a writer
	require.NoError(t, apps[first].OpenWritable("/data/file"))
	require.NoError(t, apps[first+1].Map("/data/file"))
	for _, v := range volumes {
		v.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
	}
	for i, v := range volumes {
		if i < first {
			assert.Equal(t, event.ActionFailover, node.AwaitCount[event.VolumeRecovered](b.monitor, 1, v.Match)[0].Action)
		} else {
			assert.Contains(t, b.skipped(v, event.PendingWrites).Detail, fmt.Sprint("process ", apps[i].PID()))
		}
	}
	assert.Len(t, node.All[event.VolumeFailedOver](b.monitor), first)
}
