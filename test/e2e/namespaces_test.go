package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// A process's mount table shows only what lies below its root.

func TestContainerWhoseFirstProcessIsChrootedIsRepaired(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	pod := b.NewPod(v)
	b.monitor.Stop()
	first := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: pod.EmptyDir(), Path: "/jail"})
	require.NoError(t, first.Chroot("/jail"))
	second := first.Exec()
	b.start()

	recovered := b.killAndRecover(v)
	assert.Equal(t, 1, recovered.Containers)
	assert.Equal(t, []string{pod.UID}, recovered.Pods)
	reads(t, second, "/data/file", "root")
}

func TestContainerWhoseProcessesAreAllChrootedIsRepaired(t *testing.T) {
	for name, seenBefore := range map[string]bool{"before the monitor saw it": false, "afterwards": true} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			v := b.volume()
			pod := b.NewPod(v)
			if !seenBefore {
				b.monitor.Stop()
			}
			c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/jail/inside", SubPath: "dir"})
			before := c.Mounts().Shape()
			if seenBefore {
				b.awaitCheckpoint()
			}
			require.NoError(t, c.Chroot("/jail"))
			require.NoError(t, c.Chdir("/"))
			if !seenBefore {
				b.start()
			}

			recovered := b.killAndRecover(v)
			assert.Equal(t, 1, recovered.Containers)
			assert.Equal(t, []string{pod.UID}, recovered.Pods)
			reads(t, c, "/inside/file", "sub")
			later := c.Exec()
			reads(t, later, "/data/file", "root")
			assert.Equal(t, before, later.Mounts().Shape())
		})
	}
}

func TestNamespaceThatAProcessUnsharesLateIsRepaired(t *testing.T) {
	for name, duringRepair := range map[string]bool{"before the death": false, "during the repair": true} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms")
			v, _, c := b.app()
			inner := c.ExecUnsharing()
			b.awaitTicks(3) // The monitor has seen that process in the container's namespace.
			if !duringRepair {
				inner.Resume()
			}
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Publish, Times: 1})
			v.KillDaemon()
			b.driver.AwaitHeld()
			if duringRepair {
				inner.Resume()
			}
			b.driver.Release()

			assert.Equal(t, 2, node.Await[event.VolumeRecovered](b.monitor, v.Match).Containers)
			reads(t, c, "/data/file", "root")
			reads(t, inner, "/data/file", "root")
			assert.Equal(t, c.Mounts().Shape(), inner.Mounts().Shape())
			assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
		})
	}
}
