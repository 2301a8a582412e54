package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestDriverThatRepairsItselfKeepsItsMounts(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	b.restart(b.configure("drivers: {" + driver.DefaultName + ": {repair: containers}}"))
	v := b.volume()
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"},
		node.Mount{Volume: v, Path: "/h2c", Options: container.Options{Propagation: container.HostToContainer}})
	for round := range 2 {
		v.KillDaemon()
		node.Await[event.RepairSkipped](b.monitor, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.LeftToDriver }))
		v.StackFresh()
		theirs := b.Mounts().At(pod.Target(v))
		assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor).Action)
		reads(t, c, "/data/file", "root")
		reads(t, c, "/sub/file", "sub")
		reads(t, c, "/h2c/file", "root")
		assert.Len(t, theirs, round+2)
		assert.Equal(t, theirs, b.Mounts().At(pod.Target(v)))
		assert.Len(t, c.Mounts().At("/data"), 1)
	}
	assert.Equal(t, []driver.Method{driver.Publish}, b.nodeCalls())
}

func TestPauseTakesEffectWithoutARestart(t *testing.T) {
	b := newBed(t, driver.Config{})
	b.restart(b.configure("paused: false"))
	v, _, c := b.app()
	b.configure("paused: true")
	assert.True(t, node.Await[event.ConfigReloaded](b.monitor).Paused)
	v.KillDaemon()
	b.skipped(v, event.Paused)

	b.configure("pasued: false")
	assert.Contains(t, node.Await[event.ConfigRejected](b.monitor).Error, "pasued")
	assert.Equal(t, 2, b.mountCalls())

	b.configure("paused: false")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

func TestServerErrorsAreClassified(t *testing.T) {
	for _, tc := range []struct {
		name   string
		errno  unix.Errno
		reason event.Reason
	}{
		{"SMB server down", unix.EHOSTDOWN, event.Unreachable},
		{"SMB or soft NFS timeout", unix.ETIMEDOUT, event.Unreachable},
		{"SMB share recreated", unix.ESTALE, event.Stale},
		{"SMB ticket expired", unix.EKEYEXPIRED, event.AccessDenied},
		{"CephFS client evicted", unix.EACCES, event.AccessDenied},
		{"CephFS client blocklisted", unix.ESHUTDOWN, event.Disconnected},
		{"CephFS forced unmount", unix.EIO, event.IOError},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms")
			v, pod, c := b.app()
			b.awaitKnown(v, pod)
			v.SetFaults(filesystem.Faults{Errno: tc.errno})
			assert.Equal(t, tc.reason, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
			if tc.reason == event.AccessDenied {
				b.skipped(v, event.NotRepairable)
				v.SetFaults(filesystem.Faults{})
			}
			recovered := node.Await[event.VolumeRecovered](b.monitor)
			assert.Equal(t, tc.reason == event.AccessDenied, recovered.Action == event.ActionNone)
			reads(t, c, "/data/file", "root")
		})
	}
}

func TestMountThatAlwaysRefusedUsRaisesNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	b.monitor.Stop()
	v.SetFaults(filesystem.Faults{Errno: unix.EACCES})
	b.start()
	b.awaitTicks(3)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
}

func TestPodWhoseTeardownHasBegunIsNotRepaired(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, staying, _ := b.app()
	leaving := b.NewPod(v)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Unpublish, Times: 1})
	require.Error(t, leaving.TryDelete())
	dead := b.Mounts().At(leaving.Target(v))
	assert.Equal(t, []string{staying.UID}, b.killAndRecover(v).Pods)
	assert.Equal(t, dead, b.Mounts().At(leaving.Target(v)))
	leaving.Delete()
}

func TestMonitorNeverListsOrWritesInAVolume(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volume()
	pod := b.NewPod(v)
	pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
	b.killAndRecover(v)
	b.awaitProbes(v, 3)
	ops := v.Stats().Ops
	assert.Zero(t, ops[filesystem.List])
	assert.Zero(t, ops[filesystem.Read])
	assert.Zero(t, ops[filesystem.Mutate])
}
