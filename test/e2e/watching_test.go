package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// churn has 1,000 pods come and go, ten at a time, and returns how many unmounts were refused as busy.
func (b *bed) churn() int {
	shared := b.driver.NewVolume(node.VolumeSpec{})
	var busy atomic.Int64
	var pods errgroup.Group
	pods.SetLimit(10)
	for i := range 1000 {
		v := shared
		if i%10 == 0 {
			v = b.driver.NewVolume(node.VolumeSpec{})
		}
		pods.Go(func() error {
			pod, err := b.TryNewPod(v)
			if err != nil {
				return err
			}
			time.Sleep(time.Duration(i%20) * time.Millisecond) // its life, which some polls fall into
			for err = pod.TryDelete(); node.IsBusy(err); err = pod.TryDelete() {
				busy.Add(1)
			}
			return err
		})
	}
	require.NoError(b.t, pods.Wait())
	b.awaitTicks(3)
	assert.Empty(b.t, node.All[event.VolumeUnhealthy](b.monitor))
	assert.Empty(b.t, b.Mounts())
	return int(busy.Load())
}

func TestPodsComeAndGoBehindTheProxyWithNoAlarmAndNoBusyUnmount(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=5ms")
	assert.Zero(t, b.churn())
	assert.Empty(t, b.stateFiles("requests"))
}

func TestPodsComeAndGoUnannouncedWithNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=5ms")
	b.driver.BypassProxy()
	t.Logf("%d unmounts were busy and had to be retried", b.churn())
}

func TestPathIsNotProbedWhileKubeletUnmountsIt(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=5ms")
	v := b.volume()
	pod := b.NewPod(v)
	b.awaitProbes(v, 3)
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Unpublish, VolumeID: v.Handle})
	deleted := make(chan error, 1)
	go func() { deleted <- pod.TryDelete() }()
	b.driver.AwaitHeld()
	b.awaitTicks(1) // a probe that had its clone already may end
	before := v.Stats().Ops[filesystem.Statfs]
	b.awaitTicks(5)
	assert.Equal(t, before, v.Stats().Ops[filesystem.Statfs])
	b.driver.Release()
	require.NoError(t, <-deleted)
}

func TestHungProbeKeepsNoMountBusyAndDelaysNoOtherVolume(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1h")
	hung, pod, _ := b.app()
	other, _, c := b.app()
	hung.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
	node.Eventually(t, "a probe hangs", func() bool { return hung.Stats().Hanging == 1 })
	b.killAndRecover(other)
	reads(t, c, "/data/file", "root")
	b.awaitTicks(3)
	assert.Equal(t, 1, hung.Stats().Hanging)
	require.NoError(t, pod.TryDelete())
}

func TestOneProbeSpeaksForAllBindsOfAFilesystem(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, _ := b.app()
	for range 5 {
		b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	}
	b.monitor.Stop()
	before := v.Stats().Ops[filesystem.Statfs]
	b.start("--poll-only")
	b.awaitKnown(v, pod)
	b.monitor.Stop()
	// A start checks more than once, but not once for each of 18 mounts.
	assert.Less(t, v.Stats().Ops[filesystem.Statfs]-before, 7)
}

func TestStuckProbeKeepsNothingFromASuccessor(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s")
	hung, _, _ := b.app()
	other, _, _ := b.app()
	hung.SetFaults(filesystem.Faults{Hang: true})
	node.Await[event.VolumeUnhealthy](b.monitor)
	b.restart()
	b.killAndRecover(other)
	node.AwaitCount[event.VolumeUnhealthy](b.monitor, 1, hung.Match)
	b.monitor.Kill()
	b.start()
	b.killAndRecover(other)
}

// probeChild returns the PID of the monitor's child.
func (b *bed) probeChild() (pid int) {
	node.Eventually(b.t, "the monitor has a child", func() bool {
		files, _ := filepath.Glob("/proc/[0-9]*/status")
		return slices.ContainsFunc(files, func(file string) bool {
			status, _ := os.ReadFile(file)
			pid, _ = strconv.Atoi(filepath.Base(filepath.Dir(file)))
			return strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", b.monitor.PID()))
		})
	})
	return pid
}

func TestSilentProbeProcessIsReplacedWithoutAnAlarm(t *testing.T) {
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=30s")
			v, _, _ := b.app()
			require.NoError(t, unix.Kill(b.probeChild(), signal))
			b.awaitProbes(v, 3)
			assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
		})
	}
}

func TestLeftoversOfAPowerCutRaiseNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	whole := `{"driverName":"` + driver.DefaultName + `","volumeHandle":"old"}`
	for uid, data := range map[string]string{"unmounted": whole, "cut-short": whole[:20], "empty": ""} {
		dir := filepath.Join(b.KubeletDir, "pods", uid, "volumes/kubernetes.io~csi/pv")
		require.NoError(t, os.MkdirAll(dir+"/mount", 0o755))
		require.NoError(t, os.WriteFile(dir+"/vol_data.json", []byte(data), 0o644))
		if data != whole {
			require.NoError(t, unix.Mount("", dir+"/mount", "tmpfs", 0, ""))
		}
	}
	b.awaitTicks(3)
	v, _, _ := b.app()
	b.killAndRecover(v)
	assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
}

func TestMountThatVanishedWhileNoMonitorRanIsReported(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	b := &bed{Node: n, t: t, driver: n.StartDriver(driver.Config{Mode: driver.Direct})}
	b.start()
	v, pod, _ := b.app()
	_, finished, _ := b.app()
	node.Eventually(t, "a checkpoint of both volumes", func() bool { return len(b.stateFiles("containers")) == 2 })
	b.monitor.Stop()
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	finished.Delete()

	b.start()
	assert.Equal(t, event.NotMounted, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	assert.Len(t, b.stateFiles("containers"), 1)
}

// A proxy that restarts expects its volumes before it has read the table.
func TestContainerIsNotComparedWithAMountThatHasNotBeenRead(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	outer, inner := b.volume(), b.volume()
	pod := b.NewPod(outer, inner)
	pod.Start(node.Mount{Volume: outer, Path: "/data"}, node.Mount{Volume: inner, Path: "/data/dir"})
	node.Eventually(t, "a checkpoint of both volumes", func() bool { return len(b.stateFiles("containers")) == 2 })
	b.monitor.Stop()

	inner.KillDaemon()
	volumes, err := registry.NewVolumes(registry.VolumeOptions{
		KubeletDir: b.KubeletDir, StateDir: b.StateDir, PollOnly: true, Accept: func(string) bool { return false },
	})
	require.NoError(t, err)
	checked := make(chan volume.Volume, 100)
	volumes.Subscribe(func(v volume.Volume) { checked <- v })
	var running sync.WaitGroup
	running.Go(func() { volumes.Run(t.Context()) })
	t.Cleanup(running.Wait)
	<-volumes.Started()
	volumes.Expect(volume.ID{Driver: driver.DefaultName, Handle: inner.Handle}, volume.Target, pod.Target(inner))
	assert.Equal(t, event.Disconnected, (<-checked).Reason)
}
