package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func methods(calls []driver.Call) (names []driver.Method) {
	for _, call := range calls {
		names = append(names, call.Method)
	}
	return names
}

func (b *bed) nodeCalls() []driver.Method {
	return methods(b.driver.Calls(driver.Stage, driver.Publish, driver.Unpublish, driver.Unstage))
}

func TestOKFromMemoryGetsTheFullCycleAndWipesNothing(t *testing.T) {
	const stage, publish, unpublish, unstage = driver.Stage, driver.Publish, driver.Unpublish, driver.Unstage
	for mode, want := range map[driver.Mode][]driver.Method{
		driver.Staging: {stage, unpublish, unpublish, unstage, stage, publish, publish},
		driver.Direct:  {publish, unpublish, publish},
	} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode})
			v, _, c := b.app()
			b.NewPod(v)
			before, earlier := b.Mounts().Shape(), len(b.nodeCalls())
			b.driver.Inject(driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.Wipe})
			require.NoError(t, v.Daemons()[0].Kill())
			node.Await[event.VolumeRecovered](b.monitor)
			reads(t, c, "/data/dir/file", "sub")
			assert.Equal(t, want, b.nodeCalls()[earlier:])
			assert.Equal(t, before, b.Mounts().Shape())
			assert.Empty(t, node.All[event.RemountFailed](b.monitor))
		})
	}
}

func TestHonestDriverIsNeverAskedToUnpublish(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Times: 2})
	b.killAndRecover(v)
	assert.Empty(t, b.driver.Calls(driver.Unpublish, driver.Unstage))
}

func TestInlineVolumeIsNeverUnpublished(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	pod := b.NewPod()
	v := pod.Inline(b.driver, node.VolumeSpec{})
	c := pod.Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, c.Write("/data/file", "text"))
	b.killAndRecover(v)
	reads(t, c, "/data/file", "text")

	b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
	v.KillDaemon()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "inline")
	assert.Empty(t, b.driver.Calls(driver.Unpublish))
}

func TestFilesInAnUnmountedMountPointForbidUnpublish(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, pod, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.Wipe},
		driver.Fault{Kind: driver.HoldBefore, Method: driver.Publish, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	require.NoError(t, os.WriteFile(pod.Target(v)+"/stray", nil, 0o644))
	b.driver.Release()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "holds files")
	assert.Len(t, node.All[event.FilesLeftBehind](b.monitor), 1)
	b.monitor.Stop()
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	assert.FileExists(t, pod.Target(v)+"/stray")
}

func TestUncertainMountForbidsUnpublish(t *testing.T) {
	b := newBed(t, driver.Config{}, "--call-timeout=2s")
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, Code: codes.DeadlineExceeded, Times: 1},
		driver.Fault{Kind: driver.FromMemory})
	v.KillDaemon()
	assert.Contains(t, node.AwaitCount[event.RemountFailed](b.monitor, 2)[1].Error, "may still mount")
	assert.Empty(t, b.driver.Calls(driver.Unpublish, driver.Unstage))
}

func TestRepairsNeverStack(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	host, inside := b.Mounts().Shape(), c.Mounts().Shape()
	b.driver.Inject(driver.Fault{Kind: driver.MountAgain})
	for range 4 {
		b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Times: 1})
		b.killAndRecover(v)
		require.Equal(t, host, b.Mounts().Shape())
		require.Equal(t, inside, c.Mounts().Shape())
	}
}

func TestFailedRepairLeavesNoMountPointUnmounted(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, pod, c := b.app()
	before := b.Mounts().Shape()
	// Refused credentials, so that no second attempt unmounts the path while the test looks.
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Code: codes.Unauthenticated}, driver.Fault{Kind: driver.RemoveTarget})
	v.KillDaemon()
	node.Await[event.RemountFailed](b.monitor)
	require.ErrorIs(t, os.WriteFile(pod.Target(v)+"/x", nil, 0o644), unix.ENOTCONN)
	assert.Equal(t, before, b.Mounts().Shape())

	b.driver.Restart()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

func TestMountThatIsDeadOnArrivalIsNotBelieved(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.HoldAfter, Method: driver.Stage, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	v.SetFaults(filesystem.Faults{Errno: unix.EIO})
	b.driver.Release()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "the new mount is IOError")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
	assert.Equal(t, []driver.Method{driver.Stage, driver.Stage, driver.Publish}, b.nodeCalls()[2:])
}

func TestHungDriverIsGivenUpAndTriedAgain(t *testing.T) {
	b := newBed(t, driver.Config{}, "--call-timeout=1s")
	v, _, c := b.app()
	before := b.Mounts().Shape()
	b.driver.Inject(driver.Fault{Kind: driver.Hang, Method: driver.Stage, Times: 1})
	v.KillDaemon()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "did not answer within 1s")
	b.driver.Release()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
	assert.Equal(t, before, b.Mounts().Shape())
}

func TestMountThatLandsLateIsFlattened(t *testing.T) {
	for name, later := range map[string]driver.Fault{
		"on the old mount": {Kind: driver.Fail, Skip: 1, Code: codes.Unauthenticated},
		"on a new mount":   {Kind: driver.MountAgain},
	} {
		for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
			t.Run(name+"/"+string(mode), func(t *testing.T) {
				b := newBed(t, driver.Config{Mode: mode}, "--call-timeout=1s")
				v, _, c := b.app()
				host, inside := b.Mounts().Shape(), c.Mounts().Shape()
				b.driver.Inject(driver.Fault{Kind: driver.LandLate, Times: 1}, driver.Fault{Kind: driver.MountAgain}, later)
				v.KillDaemon()
				if later.Kind == driver.Fail {
					node.AwaitCount[event.RemountFailed](b.monitor, 2)
				} else {
					node.Await[event.VolumeRecovered](b.monitor)
				}
				b.driver.Clear()
				b.driver.Release()
				b.driver.AwaitIdle()

				eventuallyReads(t, c, "/data/file", "root")
				awaitShape(t, host, b.Mounts)
				awaitShape(t, inside, c.Mounts)
				node.Eventually(t, "one daemon is left", func() bool { return len(v.Daemons()) == 1 })
			})
		}
	}
}

func TestMountThatLandsAfterItsPodIsGoneIsRemoved(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, pod, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.LandLate, Method: driver.Publish, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	pod.Delete()
	require.NoError(t, os.MkdirAll(pod.Target(v), 0o750)) // as most drivers do
	b.driver.Release()
	b.driver.AwaitIdle()
	require.Equal(t, codes.OK, b.driver.Calls(driver.Publish)[1].Code)
	node.Eventually(t, "the late mount is gone", func() bool { return len(b.Mounts()) == 0 })
}

func TestDriverRestartRepairsAllItsVolumes(t *testing.T) {
	b := newBed(t, driver.Config{})
	var containers []*node.Container
	for range 6 {
		_, _, c := b.app()
		containers = append(containers, c)
	}
	before := b.Mounts().Shape()
	b.driver.Kill()
	node.AwaitCount[event.RepairSkipped](b.monitor, 6, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.DriverAway }))
	assert.Equal(t, before, b.Mounts().Shape(), "nothing is detached while the driver is away")
	b.driver.Restart()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 6)
	for _, c := range containers {
		reads(t, c, "/data/file", "root")
	}
	assert.Equal(t, before, b.Mounts().Shape())
}

// The full unpublish cycle for two pods makes seven calls.
const fullCycleCalls = 7

func TestDriverMayFailAtEachCall(t *testing.T) {
	for call := range fullCycleCalls {
		t.Run(strconv.Itoa(call), func(t *testing.T) {
			b := newBed(t, driver.Config{})
			v, _, c := b.app()
			b.NewPod(v)
			before := b.Mounts().Shape()
			b.driver.Inject(driver.Fault{Kind: driver.Fail, Skip: call, Times: 1},
				driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.Wipe}, driver.Fault{Kind: driver.RemoveTarget})
			b.killAndRecover(v)
			reads(t, c, "/data/dir/file", "sub")
			assert.Equal(t, before, b.Mounts().Shape())
			assert.Len(t, node.All[event.RemountFailed](b.monitor), 1)
		})
	}
}

func TestRepairsRunSideBySideUpToTheLimit(t *testing.T) {
	b := newBed(t, driver.Config{}, "--parallel-repairs=2", "--poll-interval=20ms")
	var volumes []*node.Volume
	for range 4 {
		v, _, _ := b.app()
		volumes = append(volumes, v)
	}
	for _, v := range volumes {
		b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, VolumeID: v.Handle, Times: 1})
		v.KillDaemon()
	}
	held := func() int {
		return len(slices.DeleteFunc(b.driver.Calls(driver.Stage), func(c driver.Call) bool { return c.State != driver.Held }))
	}
	node.AwaitCount[event.VolumeUnhealthy](b.monitor, 4)
	node.Eventually(t, "two repairs are under way", func() bool { return held() >= 2 })
	b.awaitTicks(3)
	assert.Equal(t, 2, held())
	b.driver.Clear()
	b.driver.Release()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 4)
}

func TestPodDeletionWinsOverARepair(t *testing.T) {
	for _, method := range []driver.Method{driver.Stage, driver.Publish} {
		t.Run(string(method), func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--call-timeout=1h")
			v, leaving, _ := b.app()
			c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: method, Times: 1})
			v.KillDaemon()
			b.driver.AwaitHeld()

			leaving.Delete()
			node.Await[event.VolumeRecovered](b.monitor)
			reads(t, c, "/data/file", "root")
			assert.NoDirExists(t, leaving.Dir)
			assert.Len(t, b.Mounts(), 2)
			assert.Empty(t, node.All[event.RemountFailed](b.monitor))
		})
	}
}

func TestKubeletsPublishWaitsForARepair(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld() // the staging path is unmounted now

	newcomer, published := b.NewPod(), make(chan error, 1)
	go func() { published <- newcomer.TryPublish(v, node.Claim{}) }()
	b.awaitTicks(3)
	assert.Empty(t, published)
	b.driver.Release()
	require.NoError(t, <-published)
	assert.FileExists(t, newcomer.Target(v)+"/file")
}

func TestTargetPublishedFromAnUnmountedStagingPathIsRepaired(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, c := b.app()
	b.awaitKnown(v, pod)
	b.restart(b.configure("paused: true"))
	b.awaitKnown(v, pod)
	require.NoError(t, unix.Unmount(v.StagingPath, unix.MNT_DETACH))
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	require.NoError(t, unix.Mount(v.StagingPath, pod.Target(v), "", unix.MS_BIND, ""))
	late := pod.Start(node.Mount{Volume: v, Path: "/data"})
	b.skipped(v, event.Paused)
	b.configure("")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, late, "/data/file", "root")
	reads(t, c, "/data/file", "root")
}

func TestNothingIsMountedAfterAnUncertainUnpublish(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--call-timeout=2s")
	v, _, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory, Method: driver.Publish, Times: 1}, driver.Fault{Kind: driver.Wipe},
		driver.Fault{Kind: driver.LandLate, Method: driver.Unpublish, Times: 1})
	v.KillDaemon()
	assert.Contains(t, node.AwaitCount[event.RemountFailed](b.monitor, 2)[1].Error, "may still take effect")
	b.driver.Release()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/dir/file", "sub")
}

func TestFullCycleNeverCutsOffAMountThatIsInUse(t *testing.T) {
	// Each breaks the staging path, and returns the pod that depends on it.
	for name, spoil := range map[string]func(*bed, *node.Volume, *node.Pod) *node.Pod{
		"that works": func(b *bed, v *node.Volume, _ *node.Pod) *node.Pod {
			require.NoError(b.t, b.Command("pause").Run())
			other := b.NewPod(v)
			require.NoError(b.t, unix.Unmount(other.Target(v), unix.MNT_DETACH))
			require.NoError(b.t, unix.Mount("other", other.Target(v), "tmpfs", 0, ""))
			v.KillDaemon()
			node.Await[event.RepairSkipped](b.monitor)
			require.NoError(b.t, b.Command("resume").Run())
			return other
		},
		"whose unpublish has failed": func(b *bed, v *node.Volume, _ *node.Pod) *node.Pod {
			b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Unpublish, Times: 1})
			leaving := b.NewPod(v)
			require.Error(b.t, leaving.TryDelete())
			v.KillDaemon()
			return leaving
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			v, pod, _ := b.app()
			b.awaitKnown(v, pod)
			b.driver.Inject(driver.Fault{Kind: driver.FromMemory, Method: driver.Stage})
			dependent := spoil(b, v, pod)
			assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, dependent.Target(v))
			assert.Empty(t, b.driver.Calls(driver.Unstage))
		})
	}
}

// With no event and no tick, only the repair's own reading of the table can find the newcomer.
func TestFullCycleNeverCutsOffAMountThatIsNew(t *testing.T) {
	t.Run("known", func(t *testing.T) { fullCycleMeetsNewcomer(t, func(string) error { return nil }) })
	t.Run("with its data cut short", func(t *testing.T) {
		fullCycleMeetsNewcomer(t, func(dir string) error { return os.Truncate(dir+"/vol_data.json", 1) })
	})
}

func fullCycleMeetsNewcomer(t *testing.T, spoil func(dir string) error) {
	b := newBed(t, driver.Config{})
	v, pod, _ := b.app()
	b.monitor.Stop()
	b.driver.BypassProxy()
	newcomer := b.NewPod(v)
	require.NoError(t, unix.Unmount(newcomer.Target(v), 0)) // its mount comes later
	require.NoError(t, spoil(filepath.Dir(newcomer.Target(v))))
	v.KillDaemon()
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory, Method: driver.Stage}, driver.Fault{Kind: driver.HoldAfter, Method: driver.Stage, Times: 1})
	b.start("--poll-only")
	b.driver.AwaitHeld()
	require.NoError(t, unix.Mount(pod.Target(v), newcomer.Target(v), "", unix.MS_BIND, ""))
	b.driver.Release()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, newcomer.Dir)
	assert.Empty(t, b.driver.Calls(driver.Unpublish, driver.Unstage))
}
