package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The test filesystem gives every mount the same type and source, as s3fs does.

// named returns a volume of the driver whose file "name" holds name.
func named(d *node.Driver, name string) *node.Volume {
	v := d.NewVolume(node.VolumeSpec{})
	v.Seed("name", name)
	return v
}

func TestCrashDoesNotHandAPathToThePodsOtherVolume(t *testing.T) {
	for name, checkpointKept := range map[string]bool{"with a checkpoint": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms")
			first, second := named(b.driver, "a"), named(b.driver, "b")
			c := b.NewPod(first, second).Start(node.Mount{Volume: first, Path: "/a"}, node.Mount{Volume: second, Path: "/b"})
			node.Eventually(t, "a checkpoint of both volumes", func() bool { return len(b.stateFiles("containers")) == 2 })
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Publish, Times: 1})
			second.KillDaemon()
			b.driver.AwaitHeld()
			b.monitor.Kill()
			if !checkpointKept {
				require.NoError(t, os.RemoveAll(b.StateDir+"/containers"))
			}

			b.start()
			if checkpointKept {
				eventuallyReads(t, c, "/b/name", "b")
			} else {
				node.Await[event.PodRestartNeeded](b.monitor, node.Where(func(e event.PodRestartNeeded) bool { return e.Cause == event.AmbiguousMount }))
				_, err := c.Read("/b/name")
				require.ErrorIs(t, err, unix.ENOTCONN)
			}
			reads(t, c, "/a/name", "a")
		})
	}
}

// lookAlikes is a pod that has our volume, and one of the same type and source that the monitor does not watch.
type lookAlikes struct {
	*bed
	ours, theirs *node.Volume
	// owner is the pod that theirs is published for, which is pod itself unless there is a hostPath.
	pod, owner *node.Pod
	hostPath   string
}

func forEachLookAlike(t *testing.T, test func(*testing.T, lookAlikes), flags ...string) {
	for name, byHostPath := range map[string]bool{"another driver's": false, "a hostPath": true} {
		t.Run(name, func(t *testing.T) {
			b := lookAlikes{bed: newBed(t, driver.Config{Mode: driver.Direct}, flags...)}
			b.ours = named(b.driver, "ours")
			b.theirs = named(b.StartDriver(driver.Config{Name: "other.example", Mode: driver.Direct}), "theirs")
			b.pod = b.NewPod(b.ours)
			b.owner = b.pod
			if byHostPath {
				b.owner, b.hostPath = b.NewPod(), b.HostPath()
			}
			b.publishTheirs()
			test(t, b)
		})
	}
}

func (b lookAlikes) publishTheirs() {
	b.owner.Publish(b.theirs, node.Claim{})
	if b.hostPath != "" {
		require.NoError(b.t, unix.Mount(b.owner.Target(b.theirs), b.hostPath, "", unix.MS_BIND, ""))
	}
}

func (b lookAlikes) startContainer() *node.Container {
	theirs := node.Mount{Volume: b.theirs, Path: "/theirs"}
	if b.hostPath != "" {
		theirs = node.Mount{HostPath: b.hostPath, Path: "/theirs"}
	}
	return b.pod.Start(node.Mount{Volume: b.ours, Path: "/ours"}, theirs)
}

func TestDeadLookAlikeIsNotTakenForTheVolume(t *testing.T) {
	forEachLookAlike(t, func(t *testing.T, b lookAlikes) {
		c := b.startContainer()
		before := c.Mounts()

		// Someone repairs it on the host, or for now only detaches it.
		b.theirs.KillDaemon()
		require.NoError(t, unix.Unmount(b.owner.Target(b.theirs), unix.MNT_DETACH))
		if b.hostPath != "" {
			b.publishTheirs()
		}
		b.awaitTicks(5)
		assert.Equal(t, before, c.Mounts())
		assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
	}, "--poll-interval=20ms")
}

func TestContainerFirstSeenAfterTheRemountIsRepairedBesideALookAlike(t *testing.T) {
	forEachLookAlike(t, func(t *testing.T, b lookAlikes) {
		b.awaitTicks(3)

		b.monitor.Signal(unix.SIGSTOP)
		c := b.startContainer()
		b.ours.KillDaemon()
		require.NoError(t, unix.Unmount(b.pod.Target(b.ours), unix.MNT_DETACH))
		b.monitor.Signal(unix.SIGCONT)

		assert.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor, b.ours.Match).Containers)
		reads(t, c, "/ours/name", "ours")
		reads(t, c, "/theirs/name", "theirs")
	}, "--poll-only", "--poll-interval=20ms")
}

func TestContainerFirstSeenAfterTheRemountIsRepairedWhileKubeletHoldsTheOldMount(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-only", "--poll-interval=20ms")
	v := b.volume()
	pod := b.NewPod(v)
	pod.Start(node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
	b.awaitTicks(3)
	require.NoError(t, os.RemoveAll(v.Backing+"/dir")) // so that kubelet's bind cannot be replaced

	b.monitor.Signal(unix.SIGSTOP)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"})
	v.KillDaemon()
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	b.monitor.Signal(unix.SIGCONT)

	eventuallyReads(t, c, "/data/file", "root")
}

// Some drivers keep a mount of their own, which stays when the daemon dies.
func TestContainerThatStartedJustBeforeTheDeathIsRepairedWhileTheNodeHoldsTheOldMount(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	for range 5 {
		v := b.volume()
		pod := b.NewPod(v)
		require.NoError(t, unix.Mount(pod.Target(v), b.HostPath(), "", unix.MS_BIND, ""))
		c := pod.Start(node.Mount{Volume: v, Path: "/data"})
		v.KillDaemon()
		require.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor, v.Match).Containers)
		reads(t, c, "/data/file", "root")
	}
}
