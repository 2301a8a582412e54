package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// stuckTeardowns each begin a pod's deletion, whose unpublish leaves the mount, and return what finishes it.
var stuckTeardowns = map[string]func(*bed, *node.Volume, *node.Pod) (finish func()){
	"unpublish fails": func(b *bed, v *node.Volume, pod *node.Pod) func() {
		b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Unpublish, VolumeID: v.Handle, Times: 1})
		require.Error(b.t, pod.TryDelete())
		return pod.Delete
	},
	"unpublish hangs": func(b *bed, v *node.Volume, pod *node.Pod) func() {
		b.driver.Inject(driver.Fault{Kind: driver.Hang, Method: driver.Unpublish, VolumeID: v.Handle, Times: 1})
		deleted := make(chan error, 1)
		go func() { deleted <- pod.TryDelete() }()
		b.driver.AwaitHeld()
		return func() {
			b.driver.Release()
			require.NoError(b.t, <-deleted)
		}
	},
}

func TestOutageStaysOpenUntilTheDeadMountIsGone(t *testing.T) {
	for name, begin := range stuckTeardowns {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachFUSEMode(t, func(t *testing.T, config driver.Config) {
				b := newBed(t, config, "--poll-interval=20ms")
				v, pod, _ := b.app()
				resume := b.pause()
				v.KillDaemon()
				opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
				calls := b.mountCallsFor(v)
				finish := begin(b, v, pod)
				resume()
				b.awaitTicks(5)
				require.Empty(t, node.All[event.VolumeRemoved](b.monitor))
				require.Empty(t, node.All[event.VolumeRecovered](b.monitor))
				assert.Equal(t, opened.Outage, b.status(v).Outage)
				assert.Equal(t, calls, b.mountCallsFor(v), "nothing is mounted for a pod that is going away")

				finish()
				assert.Equal(t, opened.Outage, node.Await[event.VolumeRemoved](b.monitor, v.Match).Outage)
			})
		})
	}
}

func TestOutageClosesForThePodThatStaysWhileAnotherIsStuck(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms")
		v, staying, c := b.app()
		leaving := b.NewPod(v)
		resume := b.pause()
		v.KillDaemon()
		b.awaitAbnormal(v, leaving, true)
		finish := stuckTeardowns["unpublish fails"](b, v, leaving)
		dead := b.Mounts().At(leaving.Target(v))
		resume()
		assert.Equal(t, []string{staying.UID}, node.Await[event.VolumeRecovered](b.monitor, v.Match).Pods)
		reads(t, c, "/data/file", "root")
		assert.Equal(t, dead, b.Mounts().At(leaving.Target(v)))

		b.awaitTicks(3)
		finish()
		b.awaitTicks(3)
		assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
		assert.Empty(t, node.All[event.PodRecovered](b.monitor))
	})
}
