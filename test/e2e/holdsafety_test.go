package e2e

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestHeldFileThatHasChangedIsNotRead(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, pod, c := b.app()
	v.Seed("same", "same")
	for _, path := range []string{"/data/file", "/data/dir/file", "/data/same"} {
		require.NoError(t, c.Open(path))
	}
	was, err := os.Stat(v.Backing + "/dir/file")
	require.NoError(t, err)
	b.killAndStall(v)
	v.Seed("file", "ROOT")
	require.NoError(t, os.Chtimes(v.Backing+"/file", time.Time{}, was.ModTime().Add(time.Hour)))
	v.Seed("dir/file", "SUB, and longer")
	require.NoError(t, os.Chtimes(v.Backing+"/dir/file", time.Time{}, was.ModTime()))
	assert.Equal(t, 2, b.finishRepair(v).OpenFiles)

	for _, path := range []string{"/data/file", "/data/dir/file"} {
		_, err := c.ReadHeld(path)
		assert.ErrorIs(t, err, unix.ESTALE, path)
	}
	got, err := c.ReadHeld("/data/same")
	require.NoError(t, err)
	assert.Equal(t, "same", got)
	assert.NotContains(t, b.restartNeeded(pod, event.OpenFiles).Detail, "/data/same")
}

func TestWriterIsToldOfWritesThatTheDaemonLost(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		open         func(*node.Container, string) error
		earlierKills int
		// stat has the kernel take the daemon's size for the file's.
		stat bool
	}{
		"appending":                     {open: (*node.Container).OpenAppending},
		"in place":                      {open: (*node.Container).OpenWritable},
		"appending, to the next daemon": {open: (*node.Container).OpenAppending, earlierKills: 1},
		"appending, and a stat":         {open: (*node.Container).OpenAppending, stat: true},
		"appending, and a stat, to the next daemon": {open: (*node.Container).OpenAppending, earlierKills: 1, stat: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, driver.Config{})
			v, pod, c := b.app()
			require.NoError(t, tc.open(c, "/data/file"))
			for range tc.earlierKills {
				b.killHeld(v)
			}
			v.SetFaults(filesystem.Faults{LoseWrites: true})
			require.NoError(t, c.WriteHeld("/data/file", "lost"))
			if tc.stat {
				info, err := c.Stat("/data/file")
				require.NoError(t, err)
				require.EqualValues(t, len("root"), info.Size)
			}
			b.killHeld(v)

			assert.ErrorIs(t, c.SyncHeld("/data/file"), unix.EIO)
			assert.ErrorIs(t, c.WriteHeld("/data/file", "more"), unix.EIO)
			b.restartNeeded(pod, event.OpenFiles)
			assert.ErrorIs(t, c.Close("/data/file"), unix.EIO)
			reads(t, c, "/data/file", "root")
		})
	}
}

// No process has the descriptor any longer, and the request does not say what it was opened for.
func TestWriterThatWasClosingIsToldOfWritesThatTheDaemonLost(t *testing.T) {
	needResend(t)
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	v.Seed("read", "also")
	require.NoError(t, c.Exec().Open("/data/read"))
	b.awaitHold(v, volume.Held)
	v.SetFaults(filesystem.Faults{LoseWrites: true, Hang: true, Only: []filesystem.Op{filesystem.Flush}})
	var closes []<-chan error
	for i, path := range []string{"/data/file", "/data/read"} {
		require.NoError(t, c.OpenWritable(path))
		require.NoError(t, c.WriteHeld(path, "lost"))
		closes = append(closes, waiting(t, c, func() error { return c.Close(path) }))
		node.Eventually(t, "the daemon to have the flush", func() bool { return v.Stats().Hanging > i })
	}
	b.killAndRecover(v)
	for _, call := range closes {
		assert.ErrorIs(t, resultOf(t, call), unix.EIO)
	}
}

func TestLockedFileAndHalfReadListingAreNotCarriedOn(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, pod, c := b.app()
	v.Seed("dir/another", "")
	require.NoError(t, c.OpenLocked("/data/file"))
	require.NoError(t, c.Open("/data/dir"))
	require.NoError(t, c.ListHeld("/data/dir"))
	b.killHeld(v)
	_, err := c.ReadHeld("/data/file")
	assert.ErrorIs(t, err, unix.EIO)
	assert.ErrorIs(t, c.ListHeld("/data/dir"), unix.EIO)
	assert.Contains(t, b.restartNeeded(pod, event.OpenFiles).Detail, "/data/file")
}

// The old mount's own check is left out here, so that only the new one's stands between the caller and the files.
func TestHeldConnectionIsAnsweredWithTheCallersIdentity(t *testing.T) {
	withAndWithoutCallers(t, driver.Config{Mode: driver.Direct}, answersWithTheCallersIdentity)
}

func answersWithTheCallersIdentity(t *testing.T, b *bed, v *node.Volume) {
	for name, owner := range map[string]ownership{"roots": {0, 0, 0o600}, "groups": {0, fsGroup, 0o660}, "own": {someUser, 0, 0o600}} {
		v.Seed("dir/"+name, name)
		require.NoError(t, os.Chown(v.Backing+"/dir/"+name, owner.user, owner.group))
		require.NoError(t, os.Chmod(v.Backing+"/dir/"+name, owner.mode))
	}
	pod, c := b.appAs(v, container.User{ID: someUser, Groups: []int{fsGroup}})
	require.NoError(t, c.Chdir("/data/dir"))
	require.NoError(t, c.Open("/data/dir/roots"))
	v.Context[driver.KeyPermissions] = "true" // for the next daemon
	pod.Publish(v, node.Claim{})
	b.killHeld(v)

	require.ErrorIs(t, reading(c, "/data/dir/roots")(), unix.EACCES, "the new mount does not check modes")
	assert.ErrorIs(t, reading(c, "roots")(), unix.EACCES)
	assert.ErrorIs(t, c.Write("new", ""), unix.EACCES)
	_, err := c.ReadHeld("/data/dir/roots")
	assert.ErrorIs(t, err, unix.ESTALE)
	reads(t, c, "groups", "groups")
	reads(t, c, "own", "own")
}

func TestHeldConnectionGivesAContainerNoMoreThanItHad(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v := b.volume()
	v.Seed("dir/covered/file", "hidden")
	v.Seed("dir/inner/file", "inner")
	v.Seed("other/file", "another's")
	pod := b.NewPod(v)
	c := pod.Start(
		node.Mount{Volume: v, Path: "/data", SubPath: "dir", Options: container.Options{ReadOnly: true}},
		node.Mount{HostPath: pod.EmptyDir(), Path: "/data/covered"})
	inner := c.Exec()
	require.NoError(t, c.Chdir("/data"))
	require.NoError(t, inner.Chdir("/data/inner"))
	b.awaitNestedMounts()
	b.killHeld(v)

	reads(t, c, "file", "sub")
	reads(t, inner, "file", "inner")
	assert.ErrorIs(t, c.Write("file", ""), unix.EROFS)
	assert.ErrorIs(t, reading(c, "../other/file")(), unix.ENOENT)
	assert.ErrorIs(t, reading(c, "covered/file")(), unix.ESTALE)

	b.killAndStall(v)
	require.NoError(t, os.RemoveAll(v.Backing+"/dir/inner"))
	require.NoError(t, os.Symlink("../other", v.Backing+"/dir/inner"))
	b.finishRepair(v)
	assert.ErrorIs(t, reading(inner, "file")(), unix.ESTALE)
}

func TestHostGetsPlaceholdersWhileContainersWait(t *testing.T) {
	onNewAndOldFUSE(t, func(t *testing.T, b *bed) {
		v := b.volume()
		pod := b.NewPod(v)
		c := pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"}, node.Mount{Volume: v, Path: "/file", SubPath: "file"})
		before := b.Mounts()
		b.killAndStall(v)
		require.Len(t, b.Mounts(), len(before)-1, "the staging path is the driver's for now")
		for _, m := range b.Mounts() {
			assert.Contains(t, m.Source, "csi-medic:", m.Mountpoint)
			assert.ErrorIs(t, unix.Statfs(m.Mountpoint, &unix.Statfs_t{}), unix.ENOTCONN, m.Mountpoint)
		}
		assert.Equal(t, event.Disconnected, b.status(v).Reason)
		call := waiting(t, c, reading(c, "/file"))
		b.finishRepair(v)
		assert.NoError(t, resultOf(t, call))
		assert.Equal(t, before.Shape(), b.Mounts().Shape())
	})
}

func TestLettingGoIsAsIfNothingWasHeld(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		act   func(*bed)
		cause event.Cause
	}{
		"a pause":           {func(b *bed) { b.pause() }, event.Paused},
		"the child's death": {func(b *bed) { require.NoError(b.t, unix.Kill(holdChildren(b.monitor.PID())[0], unix.SIGKILL)) }, event.HoldFailed},
		"SIGKILL":           {act: func(b *bed) { b.monitor.Kill() }},
		"SIGTERM":           {act: func(b *bed) { b.monitor.Stop() }},
	} {
		t.Run(name, func(t *testing.T) {
			b := newHoldingBed(t, driver.Config{})
			v, _, c := b.app()
			b.awaitHold(v, volume.Held)
			child := holdChildren(b.monitor.PID())[0]
			b.driver.Inject(driver.Fault{Kind: driver.Fail})
			v.KillDaemon()
			node.Await[event.RemountFailed](b.monitor)
			call := waiting(t, c, reading(c, "/data/file"))

			tc.act(b)
			assert.Error(t, resultOf(t, call))
			assert.ErrorIs(t, reading(c, "/data/file")(), unix.ENOTCONN)
			if tc.cause != "" {
				b.notHeld(v, tc.cause)
				return
			}
			node.Eventually(t, "the child to end", func() bool { return !running(child) })
			b.driver.Clear()
			b.start()
			eventuallyReads(t, c, "/data/file", "root")
		})
	}
}

func TestNextMonitorRepairsAVolumeThatAHoldLeftWithPlaceholders(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	b.awaitHold(v, volume.Held)
	b.driver.Kill()
	node.Eventually(t, "placeholders at both paths", func() bool {
		mounts := b.Mounts()
		return len(mounts) == 2 && strings.HasPrefix(mounts[0].Source, "csi-medic:") && strings.HasPrefix(mounts[1].Source, "csi-medic:")
	})
	b.monitor.Kill()
	b.driver.Restart()
	b.start()
	eventuallyReads(t, c, "/data/file", "root")
}

func TestHoldEndsAtItsLimit(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	b.configure(holdOf("300ms"))
	node.Await[event.ConfigReloaded](b.monitor)
	v, _, c := b.app()
	b.awaitHold(v, volume.Held)
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.notHeld(v, event.HoldExpired)
	assert.ErrorIs(t, reading(c, "/data/file")(), unix.ENOTCONN)
	b.finishRepair(v)
	reads(t, c, "/data/file", "root")
}

func TestRefusedRepairEndsTheHold(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v := b.volume()
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	b.killAndStall(v)
	call := waiting(t, c, reading(c, "/data/file"))
	require.NoError(t, os.RemoveAll(v.Backing+"/dir"))
	b.driver.Release()
	b.notHeld(v, event.SubPathRefused)
	assert.Error(t, resultOf(t, call))
}

func TestWhatWasCarriedOnCountsAsOpenFilesOnceItIsLetGo(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, pod, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	require.Equal(t, []string{pod.UID}, b.killHeld(v).Pods)
	b.restart()
	b.restartNeeded(pod, event.OpenFiles)
}

func TestProcessCanBeKilledAndItsPodDeletedDuringAHold(t *testing.T) {
	withAndWithoutCallers(t, driver.Config{}, killAndDeleteDuringAHold)
}

func killAndDeleteDuringAHold(t *testing.T, b *bed, v *node.Volume) {
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"})
	other := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	writer := c.Exec()
	require.NoError(t, c.Open("/data/file"))
	require.NoError(t, writer.OpenAppending("/data/log"))
	b.awaitHold(v, volume.Held)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	v.KillDaemon()
	node.Await[event.RemountFailed](b.monitor)
	waiting(t, c, func() error { _, err := c.ReadHeld("/data/file"); return err })
	waiting(t, writer, func() error { return writer.WriteHeld("/data/log", "never") })
	survivor := waiting(t, other, reading(other, "/data/file"))

	writer.Signal(unix.SIGKILL)
	c.Signal(unix.SIGKILL)
	node.Eventually(t, "the processes to end", func() bool { return !c.Running() && !writer.Running() })
	b.delete(pod)
	b.driver.Clear()
	node.Await[event.VolumeRecovered](b.monitor)
	assert.NoError(t, resultOf(t, survivor))
	reads(t, other, "/data/log", "")
}

func TestDeletionOfAWaitingPodEndsTheHold(t *testing.T) {
	sandbox.NeedRoot(t)
	l := newLibrary(t, driver.Config{})
	v, _, c := l.app()
	l.drivers = map[string]repair.DriverPolicy{driver.DefaultName: {Hold: event.Duration(time.Hour)}}
	var state atomic.Int64
	state.Store(int64(volume.PodRunning))
	l.run(registry.VolumeOptions{KubeletDir: l.KubeletDir, PodState: func(string) volume.PodState { return volume.PodState(state.Load()) }})
	node.Eventually(t, "the volume to be held", func() bool {
		return l.healer.Progress(volume.ID{Driver: driver.DefaultName, Handle: v.Handle}).Hold.State == volume.Held
	})
	l.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	v.KillDaemon()
	awaitEmitted[event.RemountFailed](l)
	call := waiting(t, c, reading(c, "/data/file"))

	state.Store(int64(volume.PodLeaving))
	assert.Error(t, resultOf(t, call))
	assert.Equal(t, event.PodTerminating, awaitEmitted[event.VolumeNotHeld](l).Cause)
}

func TestFilesystemThatIsMountedElsewhereIsNotHeld(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, _, c := b.app()
	b.awaitHold(v, volume.Held)
	elsewhere := b.HostPath()
	require.NoError(t, unix.Mount(v.StagingPath, elsewhere, "", unix.MS_BIND, ""))
	b.killAndRecover(v)
	assert.Contains(t, b.notHeld(v, event.MountedElsewhere).Detail, elsewhere)
	assert.ErrorIs(t, unix.Statfs(elsewhere, &unix.Statfs_t{}), unix.ENOTCONN)
	reads(t, c, "/data/file", "root")
	assert.Len(t, node.All[event.VolumeNotHeld](b.monitor), 1)
}

func TestNothingIsLeftOfAHold(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	stays, _, _ := b.app()
	b.awaitHold(stays, volume.Held)
	child := holdChildren(b.monitor.PID())[0]
	before := descriptorsOfThreads(child)

	v, pod, c := b.app()
	require.NoError(t, c.Open("/data/file"))
	b.killHeld(v)
	b.awaitHold(v, volume.Held)
	daemon := v.Daemons()[0]
	b.delete(pod)
	node.Eventually(t, "the new daemon to end", func() bool { return !running(daemon.PID) })
	node.Eventually(t, "the descriptors to be closed", func() bool { return descriptorsOfThreads(child) == before })
	assert.Empty(t, node.All[event.VolumeNotHeld](b.monitor))
	assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1, "the daemon's normal end is no outage")
}

// The child's thread waits for the daemon, and outlives SIGKILL.
func TestChildThatWaitsForAHungDaemonHoldsNothingOnceItIsKilled(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	hung, _, reader := b.app()
	require.NoError(t, reader.Chdir("/data/dir"))
	b.killHeld(hung)
	hung.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Read}})
	stuck := waiting(t, reader, reading(reader, "file"))
	node.Eventually(t, "the daemon to have the request", func() bool { return hung.Stats().Hanging > 0 })
	defer hung.SetFaults(filesystem.Faults{})

	b.monitor.Kill()
	assert.Error(t, resultOf(t, stuck))
}
