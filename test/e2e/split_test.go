package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Two daemons of one staged volume do not see each other's locks or caches, so all its users must end on one.

// awaitOneFilesystem waits until the staging path, the pods' target paths and each container's /data are served by the only daemon.
func (b *bed) awaitOneFilesystem(v *node.Volume, containers map[*node.Pod]*node.Container) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		host := b.Mounts()
		staged := host.At(v.StagingPath)
		require.Len(t, staged, 1)
		for pod, c := range containers {
			for _, mounts := range []node.Table{host.At(pod.Target(v)), c.Mounts().At("/data")} {
				require.Len(t, mounts, 1)
				assert.Equal(t, staged[0].Minor, mounts[0].Minor, mounts[0].Mountpoint)
			}
		}
		assert.Len(t, v.Daemons(), 1)
	}, node.WaitLimit, pollEvery)
	for _, c := range containers {
		reads(b.t, c, "/data/file", "root")
	}
}

// publishDuringRepair kills the daemon, and has kubelet bind the repair's new mount for
// a new pod before the monitor has the driver's answer. The call is held until Release.
func (b *bed) publishDuringRepair(v *node.Volume, backend filesystem.Faults) *node.Pod {
	b.t.Helper()
	b.driver.Inject(driver.Fault{Kind: driver.HoldAfter, Method: driver.Stage, VolumeID: v.Handle, Times: 1})
	require.NoError(b.t, b.driver.Control().SetBackend(driver.Backend{VolumeID: v.Handle, Faults: backend}))
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.driver.BypassProxy()
	defer b.driver.UseProxy()
	return b.NewPod(v)
}

func TestNewMountThatHangsIsKeptAndAllPodsEndOnIt(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s")
	v, pod, c := b.app()
	newcomer := b.publishDuringRepair(v, filesystem.Faults{Hang: true})
	stalled := v.Daemons()
	b.driver.Release()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor, v.Match).Error, "kept")
	b.awaitTicks(10)
	require.Equal(t, stalled, v.Daemons(), "no second daemon is started")
	assert.Empty(t, node.All[event.VolumeRecovered](b.monitor, v.Match))

	v.SetBackend(filesystem.Faults{})
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	b.awaitOneFilesystem(v, map[*node.Pod]*node.Container{pod: c, newcomer: newcomer.Start(node.Mount{Volume: v, Path: "/data"})})
	assert.Equal(t, stalled, v.Daemons())
}

func TestNewMountThatHangsIsKeptAcrossARestart(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode}, "--poll-interval=20ms", "--probe-timeout=1s")
			v, _, c := b.app()
			host := b.Mounts().Shape()
			b.awaitCheckpoint()
			require.NoError(t, b.driver.Control().SetBackend(driver.Backend{VolumeID: v.Handle, Faults: filesystem.Faults{Hang: true}}))
			v.KillDaemon()
			node.Await[event.RemountFailed](b.monitor, v.Match)
			stalled := v.Daemons()
			require.Len(t, stalled, 1)
			b.monitor.Kill()
			b.start()
			node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
			b.awaitTicks(10)
			require.Equal(t, stalled, v.Daemons())

			v.SetBackend(filesystem.Faults{})
			node.Await[event.VolumeRecovered](b.monitor, v.Match)
			reads(t, c, "/data/file", "root")
			assert.Equal(t, stalled, v.Daemons())
			assert.Equal(t, host, b.Mounts().Shape())
		})
	}
}

func TestPodBoundToANewMountThatWasGivenUpIsMoved(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, pod, c := b.app()
	newcomer := b.publishDuringRepair(v, filesystem.Faults{})
	late := newcomer.Start(node.Mount{Volume: v, Path: "/data"})
	resume := b.pause() // which lets the attempt under way end, and holds back the next
	v.SetFaults(filesystem.Faults{Errno: unix.EIO})
	b.driver.Release()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor, v.Match).Error, "IOError")

	v.SetFaults(filesystem.Faults{})  // so that only its history tells against it
	newcomer.Publish(v, node.Claim{}) // which shows the proxy its request
	b.awaitTicks(3)
	resume()
	b.awaitOneFilesystem(v, map[*node.Pod]*node.Container{pod: c, newcomer: late})
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
}

// restage puts a second daemon at the staging path while no monitor runs, and leaves the target paths on the first.
func (b *bed) restage(v *node.Volume) {
	b.t.Helper()
	b.awaitCheckpoint() // only that shows the next monitor that this driver binds what it stages
	b.monitor.Stop()
	require.NoError(b.t, unix.Unmount(v.StagingPath, unix.MNT_DETACH))
	var stage csi.NodeStageVolumeRequest
	require.NoError(b.t, b.driver.Calls(driver.Stage)[0].Decode(&stage))
	b.driver.BypassProxy()
	_, err := csi.NewNodeClient(b.driver.Dial()).NodeStageVolume(b.t.Context(), &stage)
	require.NoError(b.t, err)
	b.driver.UseProxy()
	b.start()
}

func TestTargetOnAnotherFilesystemThanItsStagingPathIsMoved(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, pod, c := b.app()
	b.restage(v)
	opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
	assert.Equal(t, event.StaleBind, opened.Reason)
	assert.Equal(t, []string{pod.UID}, opened.Pods)
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	b.awaitOneFilesystem(v, map[*node.Pod]*node.Container{pod: c})
	assert.Len(t, b.driver.Calls(driver.Stage), 2, "the staging mount works, and stays")
	assert.Len(t, node.All[event.WritesMayBeLost](b.monitor), 1, "the old daemon has lost its last mount")
}

func TestContainerOnAnotherFilesystemThanItsTargetIsMoved(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms")
	v, pod, c := b.app()
	b.awaitCheckpoint()
	b.republish(v, pod)
	b.start()
	assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
	assert.Equal(t, b.Mounts().At(pod.Target(v))[0].Minor, c.Mounts().At("/data")[0].Minor)
	reads(t, c, "/data/file", "root")
	node.Eventually(t, "the old daemon to end", func() bool { return len(v.Daemons()) == 1 })
}

// republish stops the monitor, and has the driver replace the mount at the pod's target path.
func (b *bed) republish(v *node.Volume, pod *node.Pod) {
	b.t.Helper()
	b.monitor.Stop()
	require.NoError(b.t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	b.driver.BypassProxy()
	pod.Publish(v, node.Claim{})
	b.driver.UseProxy()
}

func TestWriterHoldsOffTheMoveFromAFilesystemThatWorks(t *testing.T) {
	for mode, split := range map[driver.Mode]func(*bed, *node.Volume, *node.Pod){
		driver.Staging: func(b *bed, v *node.Volume, _ *node.Pod) { b.restage(v) },
		driver.Direct:  func(b *bed, v *node.Volume, pod *node.Pod) { b.republish(v, pod); b.start() },
	} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode}, "--poll-interval=20ms")
			v, pod, c := b.app()
			b.awaitCheckpoint()
			require.NoError(t, c.OpenWritable("/data/log"))
			before := c.Mounts()
			split(b, v, pod)
			skipped := b.skipped(v, event.PendingWrites)
			assert.Equal(t, event.StaleBind, skipped.Reason)
			assert.Contains(t, skipped.Detail, fmt.Sprint("process ", c.PID()))
			assert.Equal(t, before, c.Mounts())
			b.awaitAbnormal(v, pod, true)

			require.NoError(t, c.WriteHeld("/data/log", "kept"))
			require.NoError(t, c.Close("/data/log"))
			node.Await[event.VolumeRecovered](b.monitor, v.Match)
			node.Eventually(t, "the old daemon to end", func() bool { return len(v.Daemons()) == 1 })
			reads(t, c, "/data/log", "kept")
		})
	}
}

func TestLookAlikeThatWorksIsLeftAlone(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms")
	v, pod, c := b.app()
	before := c.Mounts()
	b.republish(v, pod)
	require.NoError(t, os.RemoveAll(b.StateDir+"/containers")) // as at a monitor's first start
	b.start()
	b.awaitTicks(5)
	assert.Equal(t, before, c.Mounts())
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))

	require.NoError(t, v.Daemons()[0].Kill())
	assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	reads(t, c, "/data/file", "root")
}

func TestStagingPathThatLostItsMountGetsTheSameFilesystemBack(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Tmpfs} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode})
			v, pod, c := b.app()
			b.awaitKnown(v, pod)
			require.NoError(t, c.Write("/data/precious", "kept"))
			require.NoError(t, c.OpenWritable("/data/database"))
			host, inside := b.Mounts().Shape(), c.Mounts()
			require.NoError(t, unix.Unmount(v.StagingPath, unix.MNT_DETACH))
			assert.Equal(t, event.NotMounted, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
			node.Await[event.VolumeRecovered](b.monitor)
			assert.Equal(t, host, b.Mounts().Shape())
			assert.Equal(t, inside, c.Mounts())
			assert.Equal(t, 2, b.mountCalls())

			second := b.NewPod(v)
			reads(t, second.Start(node.Mount{Volume: v, Path: "/data"}), "/data/precious", "kept")
			second.Delete()
			pod.Delete()
		})
	}
}
