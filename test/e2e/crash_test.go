package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestNextStartFinishesARepairKilledAtAnyCall(t *testing.T) {
	for _, hold := range []driver.Kind{driver.HoldBefore, driver.HoldAfter} {
		for call := range fullCycleCalls {
			t.Run(fmt.Sprint(hold, "/", call), func(t *testing.T) {
				b := newBed(t, driver.Config{})
				v := b.volume()
				c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
				b.NewPod(v)
				host, inside := b.Mounts().Shape(), c.Mounts().Shape()
				b.driver.Inject(driver.Fault{Kind: driver.FromMemory}, driver.Fault{Kind: driver.Wipe}, driver.Fault{Kind: hold, Skip: call, Times: 1})
				v.KillDaemon()
				b.driver.AwaitHeld()
				b.monitor.Kill()
				b.driver.Release()
				b.driver.AwaitIdle()

				b.start("--call-timeout=500ms") // which bounds the wait for the lost call to take effect
				eventuallyReads(t, c, "/data/file", "root")
				eventuallyReads(t, c, "/sub/file", "sub")
				awaitShape(t, host, b.Mounts)
				awaitShape(t, inside, c.Mounts)
			})
		}
	}
}

func TestNextStartPutsAPlaceholderWhereACrashLeftNoMount(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, pod, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.monitor.Kill()
	require.Empty(t, b.Mounts())

	b.start(b.configure("paused: true"))
	node.Eventually(t, "a placeholder at the path", func() bool { return len(b.Mounts()) == 1 })
	require.ErrorIs(t, os.WriteFile(pod.Target(v)+"/x", nil, 0o644), unix.ENOTCONN)
	b.configure("")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
	assert.Len(t, b.Mounts(), 1)
}

// A swap's steps are single system calls, so the monitor is killed by the call itself.
func TestNextStartFinishesASwapKilledHalfway(t *testing.T) {
	sandbox.NeedKernel(t, 6, 5)
	for name, kill := range map[string]func(*testing.T){
		"with the new mount beneath the old": func(t *testing.T) {
			filter(t, unix.SYS_UMOUNT2, 1, unix.MNT_DETACH, unix.SECCOMP_RET_KILL_PROCESS, unix.SECCOMP_RET_ALLOW)
		},
		"between the detach and the move": func(t *testing.T) {
			withoutMountBeneath(t)
			filter(t, unix.SYS_MOVE_MOUNT, 4, moveMountBeneath, unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_KILL_PROCESS)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct})
			v := b.volume()
			pod := b.NewPod(v)
			cache := pod.EmptyDir()
			require.NoError(t, os.WriteFile(cache+"/file", []byte("cache"), 0o644))
			c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: cache, Path: "/data/dir"})
			before := c.Mounts().Shape()
			b.awaitNestedMounts()
			b.monitor.Stop()
			v.KillDaemon()
			v.StackFresh()

			b.launchFiltered(kill)
			require.Equal(t, -1, b.monitor.Wait())
			require.NotEqual(t, 1, len(c.Mounts().At("/data")), "the swap was not caught halfway")

			b.start()
			eventuallyReads(t, c, "/data/dir/file", "cache")
			awaitShape(t, before, c.Mounts)
			reads(t, c, "/data/file", "root")
		})
	}
}

func TestSIGTERMFinishesARepairThatCanFinish(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.monitor.Signal(unix.SIGTERM)
	node.Eventually(t, "the proxy stops", func() bool { _, err := os.Stat(b.driver.ProxySocket); return err != nil })
	b.driver.Release()
	assert.Zero(t, b.monitor.Wait())
	reads(t, c, "/data/file", "root")
}

func TestSIGTERMUndoesARepairThatCannot(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, _ := b.app()
	before := b.Mounts().Shape()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Publish})
	v.KillDaemon()
	b.driver.AwaitHeld()
	b.monitor.Stop()
	assert.Equal(t, before, b.Mounts().Shape())
}

func TestDamagedStateFileCostsOneVolumeItsRepairAndIsKept(t *testing.T) {
	for _, kind := range []string{"requests", "repairs", "containers"} {
		t.Run(kind, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			unlucky, _, c := b.app()
			other, _, _ := b.app()
			b.monitor.Stop()
			path := volume.ID{Driver: driver.DefaultName, Handle: unlucky.Handle}.StatePath(b.StateDir, kind)
			good, missing := os.ReadFile(path)
			const damaged = `{"version":1,"data":{"vol`
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte(damaged), 0o600))

			b.start()
			unlucky.KillDaemon()
			assert.Contains(t, b.skipped(unlucky, event.StateUnusable).Detail, path+" is damaged")
			assert.Equal(t, path, node.AwaitCount[event.StateFailed](b.monitor, 1)[0].Path)
			b.killAndRecover(other)
			b.monitor.Stop()
			kept, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, damaged, string(kept))

			require.NoError(t, os.Remove(path))
			if missing == nil {
				require.NoError(t, os.WriteFile(path, good, 0o600))
			}
			b.start()
			eventuallyReads(t, c, "/data/file", "root")
		})
	}
}

func TestSecondMonitorLeavesTheDriverToTheFirst(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	b.restart(b.configure("paused: true"))
	v, _, c := b.app()
	second := b.StartMonitor("--heal=*")
	before := c.Mounts()
	v.KillDaemon()
	v.StackFresh()
	node.Await[event.RepairSkipped](second, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.OtherHealer }))
	assert.Equal(t, before, c.Mounts())

	b.monitor.Stop()
	node.Await[event.VolumeRecovered](second)
	reads(t, c, "/data/file", "root")
}
