package e2e

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// In each of these the driver answers OK before anything is mounted. An unpublish that met the mount would delete its files.

// firstPath is the path at which the volume's daemon mounts.
func firstPath(v *node.Volume, pod *node.Pod) string {
	if v.StagingPath != "" {
		return v.StagingPath
	}
	return pod.Target(v)
}

// callsFor returns the driver's log of one volume.
func (b *bed) callsFor(v *node.Volume, methods ...driver.Method) []driver.Call {
	return slices.DeleteFunc(b.driver.Calls(methods...), func(c driver.Call) bool { return c.VolumeID != v.Handle })
}

// killAndAwaitOK kills the daemon, and returns once the driver has answered the repair's first call with this fault.
func (b *bed) killAndAwaitOK(v *node.Volume, kind driver.Kind) {
	b.t.Helper()
	earlier := b.mountCallsFor(v)
	b.driver.Inject(driver.Fault{Kind: kind, VolumeID: v.Handle, Times: 1}, driver.Fault{Kind: driver.Wipe, VolumeID: v.Handle})
	v.KillDaemon()
	node.Eventually(b.t, "the driver to answer", func() bool {
		calls := b.callsFor(v, driver.Stage, driver.Publish)
		return len(calls) > earlier && calls[earlier].State == driver.Done
	})
}

// lateDaemon kills the daemon, and returns its successor, which has yet to mount.
func (b *bed) lateDaemon(v *node.Volume) filesystem.Daemon {
	b.t.Helper()
	b.killAndAwaitOK(v, driver.MountLate)
	return v.Daemons()[0]
}

func (b *bed) requireNoTeardown(v *node.Volume) {
	b.t.Helper()
	require.Empty(b.t, methods(b.callsFor(v, driver.Unpublish, driver.Unstage)))
}

func eachFUSEMode(t *testing.T, test func(*testing.T, driver.Config)) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) { test(t, driver.Config{Mode: mode}) })
	}
}

func TestMountThatFollowsItsOKIsWaitedFor(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--mount-wait=1h", "--call-timeout=1h")
	v, _, c := b.app()
	host := b.Mounts().Shape()
	b.killAndAwaitOK(v, driver.MountNothing) // and no process shows that a mount will come
	b.awaitTicks(5)
	b.requireNoTeardown(v)

	v.StackFresh()
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
	reads(t, c, "/data/dir/file", "sub")
	assert.Equal(t, host, b.Mounts().Shape())
	assert.Empty(t, node.All[event.RemountFailed](b.monitor))
	b.requireNoTeardown(v)
}

func TestDaemonThatHasYetToMountProlongsTheWait(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms", "--mount-wait=1ms", "--call-timeout=1h")
		v, pod, c := b.app()
		host := b.Mounts().Shape()
		late := b.lateDaemon(v)
		b.awaitTicks(10)
		b.requireNoTeardown(v)
		assert.Empty(t, b.Mounts().At(firstPath(v, pod)), "a daemon may refuse a mount point that is in use")

		require.NoError(t, late.Resume())
		node.Await[event.VolumeRecovered](b.monitor, v.Match)
		reads(t, c, "/data/dir/file", "sub")
		assert.Equal(t, host, b.Mounts().Shape())
		assert.Equal(t, []filesystem.Daemon{late}, v.Daemons())
		assert.Empty(t, node.All[event.RemountFailed](b.monitor))
		b.requireNoTeardown(v)
	})
}

func TestMountThatIsPendingPastTheCallTimeoutIsAwaitedUnderAPlaceholder(t *testing.T) {
	for name, meanwhile := range map[string]func(*bed){
		"one monitor": func(*bed) {},
		"restart":     func(b *bed) { b.monitor.Kill(); b.start() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachFUSEMode(t, func(t *testing.T, config driver.Config) {
				b := newBed(t, config, "--poll-interval=20ms", "--call-timeout=2s")
				v, pod, c := b.app()
				host, inside := b.Mounts().Shape(), c.Mounts().Shape()
				late := b.lateDaemon(v)
				b.skipped(v, event.MountPending)
				meanwhile(b)
				b.skipped(v, event.MountPending)
				for _, path := range []string{firstPath(v, pod), pod.Target(v)} {
					require.ErrorIs(t, os.WriteFile(path+"/stray", nil, 0o644), unix.ENOTCONN)
				}
				b.awaitTicks(5)
				b.requireNoTeardown(v)

				require.NoError(t, late.Resume())
				node.Await[event.VolumeRecovered](b.monitor, v.Match)
				reads(t, c, "/data/dir/file", "sub")
				awaitShape(t, host, b.Mounts)
				awaitShape(t, inside, c.Mounts)
				assert.Equal(t, []filesystem.Daemon{late}, v.Daemons())
				b.requireNoTeardown(v)
			})
		})
	}
}

func TestRepairGoesOnWhenThePendingDaemonEnds(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--call-timeout=2s")
	v, _, c := b.app()
	late := b.lateDaemon(v)
	b.skipped(v, event.MountPending)
	require.NoError(t, late.Kill())
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	reads(t, c, "/data/dir/file", "sub")
}

// startIdler starts a process that does nothing, with one more variable in its environment.
func startIdler(t *testing.T, variable string) (stop func()) {
	idler := exec.Command(node.TestbedBinary(t), "app", "-stay")
	idler.Env = []string{variable}
	require.NoError(t, idler.Start())
	stop = func() { _ = idler.Process.Kill(); _ = idler.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestProcessWhoseEnvironmentNamesThePathProlongsTheWait(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--call-timeout=3s")
	v, pod, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.HoldAfter, Method: driver.Publish, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	stop := startIdler(t, "MOUNT_POINT="+pod.Target(v))
	b.driver.Release()
	b.skipped(v, event.MountPending)
	b.requireNoTeardown(v)

	b.driver.Clear()
	stop()
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	reads(t, c, "/data/file", "root")
}

func TestProcessThatIsOlderThanTheCallOrNamesAnotherPathProlongsNothing(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--call-timeout=1h")
	v, pod, c := b.app()
	startIdler(t, "MOUNT_POINT="+pod.Target(v))
	time.Sleep(100 * time.Millisecond) // The kernel gives a process's start in ticks of 10 ms.
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.HoldAfter, Method: driver.Publish, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	startIdler(t, "MOUNT_POINT="+b.HostPath())
	b.driver.Release()
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	reads(t, c, "/data/file", "root")
	assert.Empty(t, node.All[event.RepairSkipped](b.monitor))
}

func TestKubeletsUnpublishWaitsForAMountThatMayFollow(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--mount-wait=1h", "--call-timeout=1h")
	v, pod, _ := b.app()
	late := b.lateDaemon(v)
	b.awaitTicks(3)  // The OK has reached the monitor. An earlier unpublish would cancel the call.
	b.driver.Clear() // Kubelet's own unpublish may meet the mount, so this driver deletes nothing.
	deleted := make(chan error, 1)
	go func() { deleted <- pod.TryDelete() }()
	b.awaitTicks(10)
	b.requireNoTeardown(v)

	require.NoError(t, late.Resume())
	require.NoError(t, <-deleted)
	node.Eventually(t, "the late mount to go", func() bool { return len(b.Mounts()) == 0 && len(v.Daemons()) == 0 })
}

func TestNeverUnpublishForbidsTheFullCycle(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config)
		b.restart(b.configure("drivers: {" + driver.DefaultName + ": {neverUnpublish: true}}"))
		v, _, c := b.app()
		b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
		v.KillDaemon()
		node.Eventually(t, "an attempt to end", func() bool {
			return len(node.All[event.RemountFailed](b.monitor))+len(node.All[event.VolumeRecovered](b.monitor)) > 0
		})
		b.requireNoTeardown(v)
		assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "neverUnpublish")

		b.driver.Clear()
		node.Await[event.VolumeRecovered](b.monitor)
		reads(t, c, "/data/file", "root")
		b.requireNoTeardown(v)
	})
}

func TestNextMonitorUnpublishesNothingWhileTheDaemonHasYetToMount(t *testing.T) {
	for name, end := range map[string]func(*node.Monitor){"stopped": (*node.Monitor).Stop, "killed": func(m *node.Monitor) { m.Kill() }} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=50ms", "--mount-wait=1h")
			v, _, c := b.app()
			late := b.lateDaemon(v)
			b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
			end(b.monitor)
			b.start("--mount-wait=1ms", "--call-timeout=500ms")
			b.skipped(v, event.MountPending)
			b.requireNoTeardown(v)

			require.NoError(t, late.Resume())
			eventuallyReads(t, c, "/data/dir/file", "sub")
			b.requireNoTeardown(v)
		})
	}
}

func TestMountThatComesAfterTheWaitIsNotLeftStacked(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=50ms")
	forbidding := "drivers: {" + driver.DefaultName + ": {neverUnpublish: true}}"
	b.restart(b.configure(forbidding))
	v, _, c := b.app()
	host := b.Mounts().Shape()
	b.driver.Inject(driver.Fault{Kind: driver.MountNothing})
	v.KillDaemon()
	node.Await[event.RemountFailed](b.monitor)
	b.configure("paused: true\n" + forbidding)
	b.skipped(v, event.Paused)
	v.StackFresh()
	b.configure(forbidding)
	eventuallyReads(t, c, "/data/file", "root")
	awaitShape(t, host, b.Mounts)
}

func TestUnpublishThatCutsTheCallOffWaitsForTheDaemonThatItStarted(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--mount-wait=1h", "--call-timeout=1h")
	v, pod, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.MountLate, VolumeID: v.Handle, Times: 1},
		driver.Fault{Kind: driver.HoldAfter, Method: driver.Publish, VolumeID: v.Handle, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	late, deleted := v.Daemons()[0], make(chan error, 1)
	go func() { deleted <- pod.TryDelete() }()
	b.driver.AwaitIdle()
	b.awaitTicks(5)
	b.requireNoTeardown(v)

	require.NoError(t, late.Resume())
	require.NoError(t, <-deleted)
	assert.Empty(t, b.Mounts())
}
