package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// In each of these a target path is not the plain mount of a known volume.

// startWithoutProxy replaces the monitor with one that watches all drivers, as a DaemonSet does.
func (b *bed) startWithoutProxy() {
	b.t.Helper()
	b.monitor.Stop()
	b.driver.BypassProxy()
	b.flags = b.flags[2:]
	b.start()
}

func behindTheProxyAndWithout(t *testing.T, config driver.Config, test func(*testing.T, *bed)) {
	for name, proxy := range map[string]bool{"behind the proxy": true, "without it": false} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, config, "--poll-interval=20ms")
			if !proxy {
				b.startWithoutProxy()
			}
			test(t, b)
		})
	}
}

// The pod has written to the node's disk, and a repair would hide those files from it.
func TestBindOfAStagingPathThatWasNeverMountedIsReportedAndNotRepaired(t *testing.T) {
	behindTheProxyAndWithout(t, driver.Config{}, func(t *testing.T, b *bed) {
		b.driver.Inject(driver.Fault{Kind: driver.MountNothing, Method: driver.Stage, Times: 1}, driver.Fault{Kind: driver.BindBlindly, Times: 1})
		v, pod, c := b.app()
		require.NoError(t, c.Write("/data/stray", "text"))
		opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
		assert.Equal(t, event.NotMounted, opened.Reason)
		node.Await[event.RepairSkipped](b.monitor, v.Match, ofPod(pod))
		b.awaitTicks(3)
		assert.Equal(t, 2, b.mountCallsFor(v))
		reads(t, c, "/data/stray", "text")

		node.Eventually(t, "the driver to unpublish", func() bool { _ = pod.TryDelete(); return len(b.Mounts()) == 0 })
		assert.Equal(t, opened.Outage, node.Await[event.VolumeRemoved](b.monitor, v.Match).Outage)
	})
}

// So does the hostpath driver work.
func TestBindOfAnotherDirectoryOfTheNodeRaisesNoAlarm(t *testing.T) {
	behindTheProxyAndWithout(t, driver.Config{}, func(t *testing.T, b *bed) {
		v := b.volume()
		b.driver.Inject(driver.Fault{Kind: driver.MountNothing, VolumeID: v.Handle})
		pod := b.NewPod(v)
		require.NoError(t, os.Mkdir(pod.Target(v), 0o750))
		require.NoError(t, unix.Mount(v.Backing, pod.Target(v), "", unix.MS_BIND, ""))
		pod.Publish(v, node.Claim{})
		pod.Start(node.Mount{Volume: v, Path: "/data"})
		b.awaitTicks(5)
		assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
		b.awaitCondition(v, volume.Healthy)
	})
}

func TestDeathBehindATargetThatIsALinkIsReportedAndNotRepaired(t *testing.T) {
	for name, subdirectory := range map[string]string{"to a mount": "", "into a mount": "dir"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			behindTheProxyAndWithout(t, driver.Config{Mode: driver.Direct}, func(t *testing.T, b *bed) {
				v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyElsewhere: b.HostPath(), driver.KeySubdirectory: subdirectory}})
				pod := b.NewPod(v)
				c := pod.Start(node.Mount{Volume: v, Path: "/data"})
				before := c.Mounts()
				b.awaitCondition(v, volume.Healthy)

				v.KillDaemon()
				opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
				assert.Equal(t, event.Disconnected, opened.Reason)
				b.restartNeeded(pod, event.TargetIsLink)
				b.awaitTicks(3)
				assert.Equal(t, 1, b.mountCallsFor(v))
				assert.Len(t, c.Mounts(), len(before))
				_, err := os.Readlink(pod.Target(v))
				require.NoError(t, err)

				b.delete(pod)
				assert.Equal(t, opened.Outage, node.Await[event.VolumeRemoved](b.monitor, v.Match).Outage)
			})
		})
	}
}

func TestDeadMountWithoutVolumeDataIsReportedByItsPath(t *testing.T) {
	for name, spoil := range map[string]func(string) error{"missing": os.Remove, "cut short": func(path string) error { return os.Truncate(path, 9) }} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms")
			v, pod, _ := b.app()
			leftover := b.NewPod(v) // with no container, as after a power cut
			for _, p := range []*node.Pod{pod, leftover} {
				require.NoError(t, spoil(filepath.Join(filepath.Dir(p.Target(v)), "vol_data.json")))
			}
			b.StateDir = b.HostPath() // of a monitor that never saw the file
			b.startWithoutProxy()
			before := b.Mounts()

			v.KillDaemon()
			opened := node.Await[event.VolumeUnhealthy](b.monitor)
			assert.Equal(t, volume.UnknownDriver, opened.Driver)
			assert.Equal(t, pod.Target(v), opened.Handle)
			assert.Equal(t, []string{pod.UID}, opened.Pods)
			assert.Equal(t, event.Disconnected, opened.Reason)
			b.awaitTicks(5)
			assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
			assert.Equal(t, before, b.Mounts())

			b.delete(pod)
			assert.Equal(t, opened.Outage, node.Await[event.VolumeRemoved](b.monitor).Outage)
		})
	}
}
