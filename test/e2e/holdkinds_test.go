package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func readsHeld(t *testing.T, c *node.Container, path, want string) {
	t.Helper()
	got, err := c.ReadHeld(path)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestMountForOneUserIsHeld(t *testing.T) {
	onNewAndOldFUSE(t, func(t *testing.T, b *bed) {
		v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyOwner: strconv.Itoa(someUser)}})
		pod := b.NewPod(v)
		c := pod.StartSpec(node.ContainerSpec{
			Mounts: []node.Mount{{Volume: v, Path: "/data", Options: container.Options{Unchecked: true}}}, User: container.User{ID: someUser},
		})
		require.NoError(t, errors.Join(c.Open("/data/file"), c.OpenAppending("/data/log"), c.Chdir("/data/dir")))
		for range 2 {
			b.killAndStall(v)
			call := waiting(t, c, reading(c, "file"))
			assert.Equal(t, []string{pod.UID}, b.finishRepair(v).Pods)
			require.NoError(t, resultOf(t, call))
			readsHeld(t, c, "/data/file", "root")
			require.NoError(t, c.WriteHeld("/data/log", "x"))
		}
		reads(t, c, "/data/log", "xx")
	})
}

func TestWithAWritebackCacheReadersGoOnAndWritersAreTold(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyHabit: string(filesystem.Writeback)}})
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, errors.Join(c.Open("/data/file"), c.OpenAppending("/data/dirty"), c.OpenAppending("/data/clean")))
	require.NoError(t, c.WriteHeld("/data/dirty", "cached"))
	stored, err := os.ReadFile(v.Backing + "/dirty")
	require.NoError(t, err)
	require.Empty(t, stored, "the kernel does not cache writes")
	b.killHeld(v)

	readsHeld(t, c, "/data/file", "root")
	assert.ErrorIs(t, c.Close("/data/dirty"), unix.EIO)
	assert.ErrorIs(t, errors.Join(c.WriteHeld("/data/clean", "later"), c.SyncHeld("/data/clean")), unix.EIO)
	reads(t, c, "/data/dirty", "")
	reads(t, c, "/data/clean", "")
}

func TestDaemonWithAGenerationForEachNodeIsHeld(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyHabit: string(filesystem.Generations)}})
	v.Seed("blocks", string(app.Pattern("blocks", 4)))
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, c.Chdir("/data/dir"))
	progress := busyReaders(t, v, c, "/data", app.ByDescriptor, app.ByMapping)
	const kills = 2
	for range kills {
		b.killAndStall(v)
		calls := []<-chan error{waiting(t, c, reading(c, "/data/file")), waiting(t, c, reading(c, "file"))}
		b.finishRepair(v)
		for _, call := range calls {
			require.NoError(t, resultOf(t, call))
		}
	}
	for way, count := range progress() {
		assert.Zero(t, count.Wrong, way)
		assert.LessOrEqual(t, count.Failed, kills*node.ErrorsPerHeldDeath(t), way)
	}
}

func TestOnlyOneOfTwoMonitorsHolds(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	b.awaitHold(v, volume.Held)
	second := b.StartMonitor("--heal=*", "--csi-address="+b.driver.Endpoint, "--csi-listen="+filepath.Join(b.HostPath(), "second.sock"), b.configure(holdOf("10m")))
	assert.Equal(t, event.OtherHealer, node.Await[event.VolumeNotHeld](second).Cause)

	v.KillDaemon()
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	readsHeld(t, c, "/data/file", "root")
	assert.Empty(t, node.All[event.VolumeNotHeld](b.monitor))

	b.monitor.Stop()
	b.monitor = second
	b.awaitHold(v, volume.Held)
	require.NoError(t, c.Open("/data/dir/file"))
	b.killHeld(v)
	readsHeld(t, c, "/data/dir/file", "sub")
}

func TestMonitorThatTheDriverRunsHolds(t *testing.T) {
	t.Parallel()
	sandbox.NeedFUSE(t)
	sandbox.NeedRoot(t)
	b := &bed{Node: node.New(t), t: t}
	dir := b.HostPath()
	b.driver = b.StartDriver(driver.Config{Dir: dir, Monitor: strings.Join([]string{
		node.MonitorBinary(t), "--kubelet-dir=" + b.KubeletDir, "--state-dir=" + b.StateDir, "--provider-dir=" + b.ProviderDir, "--heal=*",
		"--csi-address=" + filepath.Join(dir, "csi.sock"), "--csi-listen=" + filepath.Join(dir, "proxy.sock"), b.configure(holdOf("10m")),
	}, " ")})
	b.driver.UseProxy()
	t.Cleanup(func() { // a driver that is killed would leave its monitor to outlive the node
		b.driver.Signal(unix.SIGTERM)
		b.driver.Wait()
	})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	b.killAndStall(v)
	call := waiting(t, c, reading(c, "/data/dir/file"))
	b.driver.Release()
	require.NoError(t, resultOf(t, call))
	readsHeld(t, c, "/data/file", "root")
}

func TestStatusAndDoctorShowWhatIsHeld(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	says := func(command string) string {
		output, _ := b.Command(command).Output() // the exit status is that of other findings too
		return string(output)
	}
	v, _, _ := b.app()
	b.awaitHold(v, volume.Held)
	assert.Regexp(t, `(?i)\bheld\b`, says("status"))
	assert.NotContains(t, says("status")+says("doctor"), "not held")
	b.pause()
	b.notHeld(v, event.Paused)
	assert.Contains(t, says("status"), "not held")
	assert.Contains(t, says("doctor"), v.Handle+" of "+driver.DefaultName+" is not held: Paused")
}

func TestTooManyWaitingCallsEndTheHold(t *testing.T) {
	const calls = 4200
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file")) // so that no call waits for another's lookup
	b.killAndStall(v)
	results := make(chan error, calls)
	for range calls {
		go func() { results <- reading(c, "/data/file")() }()
	}
	assert.Contains(t, b.notHeld(v, event.HoldFailed).Detail, "more requests wait")
	for range calls {
		require.Error(t, <-results)
	}
	b.finishRepair(v)
	reads(t, c, "/data/file", "root")
}

func TestMonitorKeepsNoProcessOrDescriptorOnceTheLastVolumeHasGone(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	cycle := func() {
		v, pod, c := b.app()
		require.NoError(t, errors.Join(c.Open("/data/file"), c.OpenAppending("/data/log"), c.Chdir("/data/dir")))
		b.killHeld(v)
		require.NoError(t, c.WriteHeld("/data/log", "x"))
		child, daemon := holdChildren(b.monitor.PID())[0], v.Daemons()[0].PID
		b.delete(pod)
		node.Eventually(t, "the daemon to end, and the child to be reaped", func() bool {
			return !running(daemon) && errors.Is(unix.Kill(child, 0), unix.ESRCH)
		})
	}
	cycle()
	before := b.monitor.Descriptors()
	for range 3 {
		cycle()
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.LessOrEqual(c, b.monitor.Descriptors(), before) }, node.WaitLimit, 20*time.Millisecond)
}

func TestSharedWritableMappingIsNotCarriedOn(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, pod, c := b.app()
	reader := c.Exec()
	require.NoError(t, errors.Join(reader.Open("/data/file"), c.Map("/data/file"), c.WriteHeld("/data/file", "lost")))
	b.killHeld(v)
	assert.ErrorIs(t, reader.SyncHeld("/data/file"), unix.EIO)
	b.restartNeeded(pod, event.OpenFiles)
}

func TestVolumeThatIsPublishedReadOnlyIsHeld(t *testing.T) {
	b := newHoldingBed(t, driver.Config{Mode: driver.Direct})
	v := b.volume()
	pod := b.NewPod()
	pod.Publish(v, node.Claim{ReadOnly: true})
	c := pod.Start(node.Mount{Volume: v, Path: "/data"})
	require.NoError(t, errors.Join(c.Open("/data/file"), c.Chdir("/data/dir")))
	assert.Equal(t, []string{pod.UID}, b.killHeld(v).Pods)
	readsHeld(t, c, "/data/file", "root")
	reads(t, c, "file", "sub")
	assert.ErrorIs(t, c.Write("file", ""), unix.EROFS)
}

func TestSyncThroughAReadersDescriptorReachesTheNewDaemon(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	b.killHeld(v)
	before := v.Stats().Ops[filesystem.Flush]
	require.NoError(t, c.SyncHeld("/data/file"))
	assert.Greater(t, v.Stats().Ops[filesystem.Flush], before)
}

func TestWorkingDirectoryCanBeLeftWithoutFaccessat2(t *testing.T) {
	b := newHoldingBed(t, driver.Config{}, func(t *testing.T) { without(t, unix.SYS_FACCESSAT2) })
	v, _, c := b.app()
	require.NoError(t, c.Chdir("/data"))
	b.killHeld(v)
	require.NoError(t, c.Chdir("dir"))
	reads(t, c, "file", "sub")
}

func TestDaemonThatAllowsIDMappedMountsIsLetGoAtItsDeath(t *testing.T) {
	sandbox.NeedKernel(t, 6, 12)
	b := newHoldingBed(t, driver.Config{})
	v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyIDMap: "true"}})
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	b.awaitHold(v, volume.Held)
	v.KillDaemon()
	assert.Contains(t, b.notHeld(v, event.HoldFailed).Detail, "ID-mapped")
	eventuallyReads(t, c, "/data/file", "root")
}
