package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// holder returns a bed with a short grace, and a pod whose application has a file of the volume open.
func holder(t *testing.T, flags ...string) (*bed, *node.Volume, *node.Pod, *node.Container) {
	b := newBed(t, driver.Config{}, append([]string{"--poll-interval=20ms", "--reopen-grace=100ms"}, flags...)...)
	v, pod, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	return b, v, pod, c
}

// awaitPodRecovered waits for the end of a pod's fault, in the log and in kubelet's answer.
func (b *bed) awaitPodRecovered(v *node.Volume, pod *node.Pod, cause event.Cause) {
	b.t.Helper()
	recovered := node.Await[event.PodRecovered](b.monitor, v.Match)
	assert.Equal(b.t, []string{pod.UID}, recovered.Pods)
	assert.Equal(b.t, cause, recovered.Cause)
	b.awaitAbnormal(v, pod, false)
}

func TestPodThatHoldsTheOldMountGetsNoAllClear(t *testing.T) {
	type action func(*node.Container) error
	closeFile := func(c *node.Container) error { _ = c.Close("/data/dir/file"); return nil } // the descriptor goes even if close fails
	for name, tc := range map[string]struct {
		hold, release          action
		path                   string
		openFiles, workingDirs int
	}{
		"descriptor": {func(c *node.Container) error { return c.Open("/data/dir/file") }, closeFile, "/data/dir/file", 1, 0},
		"mapping":    {func(c *node.Container) error { return c.Map("/data/dir/file") }, closeFile, "/data/dir/file", 1, 0},
		"working directory": {
			func(c *node.Container) error { return c.Chdir("/data/dir") },
			func(c *node.Container) error { return c.Chdir("/data/dir") }, "/data/dir", 0, 1,
		},
		"root": {
			func(c *node.Container) error { return c.Chroot("/data/dir") },
			func(c *node.Container) error { return c.Chroot("data/dir") }, "/data/dir", 0, -1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=100ms")
			v, pod, first := b.app()
			idle := b.NewPod(v)
			idle.Start(node.Mount{Volume: v, Path: "/data"})
			c := first.Exec()
			require.NoError(t, tc.hold(c))

			recovered := b.killAndRecover(v)
			require.Equal(t, []string{idle.UID}, recovered.Pods)
			assert.Equal(t, tc.openFiles, recovered.OpenFiles)
			if tc.workingDirs >= 0 { // the event has no count of roots
				assert.Equal(t, tc.workingDirs, recovered.WorkingDirs)
			}
			reads(t, first, "/data/file", "root")

			needed := b.restartNeeded(pod, event.OpenFiles)
			assert.Equal(t, recovered.Outage, needed.Outage)
			assert.Regexp(t, fmt.Sprintf(`\b%d\b`, c.PID()), needed.Detail)
			assert.Contains(t, needed.Detail, "testbed")
			assert.Contains(t, needed.Detail, tc.path)
			b.awaitAbnormal(v, pod, true)
			b.awaitAbnormal(v, idle, false)
			assert.EqualValues(t, "Impaired", b.status(v).Condition)
			b.awaitTicks(3)
			require.Empty(t, node.All[event.PodRecovered](b.monitor))

			require.NoError(t, tc.release(c))
			b.awaitPodRecovered(v, pod, event.OpenFiles)
			assert.Len(t, node.All[event.PodRestartNeeded](b.monitor), 1)
			assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
		})
	}
}

func TestPodThatHoldsAFileOfASubPathIsToldItsPathInTheContainer(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--reopen-grace=100ms")
	v := b.volume()
	pod := b.NewPod(v)
	require.NoError(t, pod.Start(node.Mount{Volume: v, Path: "/var/log", SubPath: "dir"}).OpenWritable("/var/log/file"))
	require.Empty(t, b.killAndRecover(v).Pods)
	assert.Contains(t, b.restartNeeded(pod, event.OpenFiles).Detail, "/var/log/file")
}

func TestPodThatReopensWithinTheGraceNeedsNoRestart(t *testing.T) {
	b, v, pod, c := holder(t, "--reopen-grace=1h")
	require.Empty(t, b.killAndRecover(v).Pods)
	_, err := c.ReadHeld("/data/file")
	require.Error(t, err)
	_ = c.Close("/data/file")
	require.NoError(t, c.Open("/data/file"))
	b.awaitPodRecovered(v, pod, event.OpenFiles)
	assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
}

func TestPodThatIsDeletedWhileItHoldsTheOldMountIsAnnounced(t *testing.T) {
	for name, others := range map[string]int{"the last pod": 0, "one of two": 1} {
		t.Run(name, func(t *testing.T) {
			// With no poll, nothing sees the moment between the container's end and the unpublish.
			b, v, pod, _ := holder(t, "--poll-interval=1h")
			for range others {
				b.NewPod(v)
			}
			require.NotContains(t, b.killAndRecover(v).Pods, pod.UID)
			b.restartNeeded(pod, event.OpenFiles)
			pod.Delete()
			removed := node.Await[event.PodRemoved](b.monitor, v.Match)
			assert.Equal(t, []string{pod.UID}, removed.Pods)
			assert.Equal(t, event.OpenFiles, removed.Cause)
			assert.Empty(t, node.All[event.PodRecovered](b.monitor))
		})
	}
}

func TestRestartedContainerEndsThePodsFault(t *testing.T) {
	b, v, pod, c := holder(t)
	require.Empty(t, b.killAndRecover(v).Pods)
	b.restartNeeded(pod, event.OpenFiles)
	c.Kill()
	require.NoError(t, pod.StartSpec(c.Spec).Open("/data/file"))
	b.awaitPodRecovered(v, pod, event.OpenFiles)
}

func TestOpenFilesAreFollowedAcrossALaterOutage(t *testing.T) {
	b, v, pod, c := holder(t)
	require.Equal(t, 1, b.killAndRecover(v).OpenFiles)
	second := b.killAndRecover(v)
	require.Equal(t, 1, second.OpenFiles)
	assert.Empty(t, second.Pods)
	b.restartNeeded(pod, event.OpenFiles)

	require.NoError(t, c.Open("/data/dir/file"))
	assert.Equal(t, 2, b.killAndRecover(v).OpenFiles, "one on each of two old mounts")
	_ = c.Close("/data/dir/file")
	b.awaitTicks(3)
	require.Empty(t, node.All[event.PodRecovered](b.monitor))
	b.awaitAbnormal(v, pod, true)

	_ = c.Close("/data/file")
	b.awaitPodRecovered(v, pod, event.OpenFiles)
}

func TestOpenFilesAreAnnouncedAnewByTheNextMonitor(t *testing.T) {
	for name, end := range map[string]func(*node.Monitor){"stopped": (*node.Monitor).Stop, "killed": (*node.Monitor).Kill} {
		t.Run(name, func(t *testing.T) {
			b, v, pod, c := holder(t)
			require.Empty(t, b.killAndRecover(v).Pods)
			end(b.monitor)
			b.start()
			assert.Contains(t, b.restartNeeded(pod, event.OpenFiles).Detail, "/data/file")
			end(b.monitor)
			b.start()
			assert.Contains(t, b.restartNeeded(pod, event.OpenFiles).Detail, "/data/file")
			b.awaitAbnormal(v, pod, true)

			_ = c.Close("/data/file")
			b.awaitPodRecovered(v, pod, event.OpenFiles)
		})
	}
}

func TestChildThatInheritedTheDescriptorKeepsThePodsFault(t *testing.T) {
	b, v, pod, c := holder(t)
	early := c.Fork("/data/file")
	require.Empty(t, b.killAndRecover(v).Pods)
	assert.Regexp(t, fmt.Sprintf(`\b%d\b`, early), b.restartNeeded(pod, event.OpenFiles).Detail)

	late := c.Fork("/data/file") // which the monitor has never seen
	_ = c.Close("/data/file")
	require.NoError(t, unix.Kill(early, unix.SIGKILL))
	b.awaitTicks(5)
	require.Empty(t, node.All[event.PodRecovered](b.monitor))
	b.awaitAbnormal(v, pod, true)

	require.NoError(t, unix.Kill(late, unix.SIGKILL))
	b.awaitPodRecovered(v, pod, event.OpenFiles)
}

// The kernel gives a dead filesystem's device number to the next that is mounted.
func TestFilesOfOtherFilesystemsAreNotTakenForTheOldMounts(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=1ms")
	v, other := b.volume(), b.volume()
	pod := b.NewPod(v, other)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: other, Path: "/other"})
	require.NoError(t, c.Open("/other/file"))
	for range 3 {
		recovered := b.killAndRecover(v)
		assert.Equal(t, []string{pod.UID}, recovered.Pods)
		assert.Zero(t, recovered.OpenFiles)
	}
	require.NoError(t, c.Open("/data/file"))
	require.NoError(t, pod.Start(node.Mount{Volume: v, Path: "/data"}).Chdir("/data"))
	b.awaitTicks(5)
	assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
	b.awaitAbnormal(v, pod, false)
}

func TestDaemonsDeathWarnsOnceOfLostWrites(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms")
		v, _, _ := b.app()
		b.NewPod(v)
		resume := b.pause()
		v.KillDaemon()
		b.skipped(v, event.Paused)
		b.driver.Inject(driver.Fault{Kind: driver.Fail, Times: 2})
		resume()
		first := node.Await[event.VolumeRecovered](b.monitor, v.Match)
		require.NoError(t, v.Daemons()[0].Kill())
		second := node.Await[event.VolumeRecovered](b.monitor, v.Match)

		var outages []string
		for _, warning := range node.All[event.WritesMayBeLost](b.monitor, v.Match) {
			outages = append(outages, warning.Outage)
		}
		assert.Equal(t, []string{first.Outage, second.Outage}, outages)
	})
}

func TestHangWarnsOfLostWritesOnlyIfTheDaemonDies(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s")
	v, _, _ := b.app()
	resume := hangAll(t, v)
	node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
	resume()
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	assert.Empty(t, node.All[event.WritesMayBeLost](b.monitor))

	v.SetFaults(filesystem.Faults{Hang: true})
	opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
	v.KillDaemon()
	node.Await[event.VolumeRecovered](b.monitor, v.Match)
	warnings := node.All[event.WritesMayBeLost](b.monitor)
	require.Len(t, warnings, 1)
	assert.Equal(t, opened.Outage, warnings[0].Outage)
}
