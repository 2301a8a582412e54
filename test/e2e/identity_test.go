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

func TestDeadLookAlikeIsNotTakenForTheVolume(t *testing.T) {
	for _, kind := range []string{"another driver's", "a hostPath"} {
		t.Run(kind, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms")
			ours := named(b.driver, "ours")
			theirs := named(b.StartDriver(driver.Config{Name: "other.example", Mode: driver.Direct}), "theirs")
			pod, hostPath := b.NewPod(ours), b.HostPath()
			owner, source := pod, node.Mount{Volume: theirs, Path: "/theirs"}
			if kind == "a hostPath" {
				owner, source = b.NewPod(), node.Mount{HostPath: hostPath, Path: "/theirs"}
			}
			owner.Publish(theirs, node.Claim{})
			bind := func() {
				if kind == "a hostPath" {
					require.NoError(t, unix.Mount(owner.Target(theirs), hostPath, "", unix.MS_BIND, ""))
				}
			}
			bind()
			c := pod.Start(node.Mount{Volume: ours, Path: "/ours"}, source)
			before := c.Mounts()

			// Someone repairs it on the host, or for now only detaches it.
			theirs.KillDaemon()
			require.NoError(t, unix.Unmount(owner.Target(theirs), unix.MNT_DETACH))
			if kind == "a hostPath" {
				owner.Publish(theirs, node.Claim{})
				bind()
			}
			b.awaitTicks(5)
			assert.Equal(t, before, c.Mounts())
			assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
		})
	}
}
