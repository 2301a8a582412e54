package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestKilledDaemonIsMendedForEveryPod(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode})
			v, first, c := b.app()
			second := b.NewPod(v)
			before := b.Mounts().Shape()

			v.KillDaemon()
			opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
			assert.Equal(t, event.Disconnected, opened.Reason)
			closed := node.Await[event.VolumeRecovered](b.monitor, v.Match)
			assert.Equal(t, opened.Outage, closed.Outage)
			assert.Equal(t, event.ActionRemount, closed.Action)
			assert.Equal(t, 1, closed.Containers)

			node.Eventually(t, "both pods work", func() bool {
				_, err := os.ReadFile(second.Target(v) + "/file")
				_, errInside := c.Read("/data/file")
				return err == nil && errInside == nil
			})
			require.NoError(t, c.Write("/data/new", "text"))
			assert.Equal(t, before, b.Mounts().Shape())
			assert.Empty(t, b.driver.Calls(driver.Unpublish, driver.Unstage))
			if mode == driver.Staging {
				assert.ElementsMatch(t, []string{first.UID, second.UID}, opened.Pods)
				assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
			}
			first.Delete()
			second.Delete()
			b.monitor.Stop()
			assert.Empty(t, b.Mounts())
		})
	}
}
