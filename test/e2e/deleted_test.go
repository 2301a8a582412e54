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

// The driver would make an empty directory, and the pod would go on without its data.
func TestVolumeWhoseDirectoryIsDeletedIsReportedAndNeverRepaired(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms")
		v, pod, c := b.app()
		b.awaitKnown(v, pod)
		before, calls := b.Mounts(), b.mountCallsFor(v)
		require.NoError(t, os.Rename(v.Backing, v.Backing+".away"))
		assert.Equal(t, event.Deleted, b.skipped(v, event.NotRepairable).Reason)
		b.awaitAbnormal(v, pod, true)
		b.awaitTicks(3)
		assert.Equal(t, before, b.Mounts())
		assert.Equal(t, calls, b.mountCallsFor(v))

		require.NoError(t, os.Rename(v.Backing+".away", v.Backing))
		assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
		eventuallyReads(t, c, "/data/file", "root")
	})
}

func TestBindOfADeletedDirectoryIsReplacedOnceItIsThereAgain(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Tmpfs} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode}, "--poll-interval=20ms")
			v := b.volume()
			pod := b.NewPod(v)
			c := pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "cache"})
			host, inside, calls := b.Mounts().Shape(), c.Mounts().Shape(), b.mountCallsFor(v)
			b.awaitCheckpoint()
			dir := pod.Target(v) + "/cache"

			require.NoError(t, os.Remove(dir))
			assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
			b.restartNeeded(pod, event.SubPathRefused)
			assert.NoDirExists(t, dir)

			require.NoError(t, os.Mkdir(dir, 0o755))
			assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
			require.NoError(t, c.Write("/data/new", "text"))
			assert.FileExists(t, dir+"/new")
			assert.Equal(t, host, b.Mounts().Shape())
			assert.Equal(t, inside, c.Mounts().Shape())
			assert.Equal(t, calls, b.mountCallsFor(v))
		})
	}
}

// renameOverFileSubPath returns a container whose file subPath, which held "old", has had "new" renamed over it.
func (b *bed) renameOverFileSubPath() *node.Container {
	v := b.volume()
	pod := b.NewPod(v)
	file := pod.Target(v) + "/settings"
	require.NoError(b.t, os.WriteFile(file, []byte("old"), 0o644))
	c := pod.Start(node.Mount{Volume: v, Path: "/data/settings", SubPath: "settings"})
	b.awaitCheckpoint()
	require.NoError(b.t, os.WriteFile(file+".new", []byte("new"), 0o644))
	require.NoError(b.t, os.Rename(file+".new", file))
	require.Contains(b.t, c.Mounts().At("/data/settings")[0].Root, "//deleted")
	return c
}

// Kubernetes documents that a file given as a subPath gets no updates.
func TestFileSubPathThatWasReplacedAndStillReadsRaisesNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Tmpfs}, "--poll-interval=20ms")
	c := b.renameOverFileSubPath()
	b.awaitTicks(5)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
	reads(t, c, "/data/settings", "old")
}

func TestFileSubPathThatWasReplacedAndNoLongerReadsIsRepaired(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	b.restart(b.configure("paused: true"))
	c := b.renameOverFileSubPath()
	assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
	_, err := c.Read("/data/settings")
	require.Error(t, err)
	b.configure("")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/settings", "new")
}

func TestDeletedSubPathOfAContainerThatHasEndedRaisesNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volume()
	pod := b.NewPod(v)
	pod.Start(node.Mount{Volume: v, Path: "/scratch", SubPath: "scratch"}).Kill()
	pod.Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, os.Remove(pod.Target(v)+"/scratch"))
	b.awaitTicks(5)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
}
