package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// mountInside starts a daemon that no driver knows of, as automount does for a CVMFS repository.
func (b *bed) mountInside(path string) filesystem.Daemon {
	b.t.Helper()
	backing := b.HostPath()
	require.NoError(b.t, os.WriteFile(backing+"/file", []byte("inside"), 0o644))
	daemon, ended, err := filesystem.Start(node.TestbedBinary(b.t), filesystem.Config{Backing: backing, Path: path, Socket: backing + ".sock"})
	require.NoError(b.t, err)
	b.t.Cleanup(func() {
		select {
		case <-ended:
		default:
			_ = daemon.Kill()
		}
	})
	return daemon
}

func TestFailedMountInsideAVolumeIsReportedAndNotRepaired(t *testing.T) {
	for name, tc := range map[string]struct {
		mode  driver.Mode
		spoil func(filesystem.Daemon) error
	}{
		"dead in a tmpfs": {driver.Tmpfs, filesystem.Daemon.Kill},
		"dead in FUSE":    {driver.Direct, filesystem.Daemon.Kill},
		"hung":            {driver.Tmpfs, func(d filesystem.Daemon) error { return d.Set(filesystem.Faults{Hang: true}) }},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: tc.mode}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1ms")
			v := b.volume()
			pod := b.NewPod(v)
			c := pod.Start(node.Mount{Volume: v, Path: "/data", Options: container.Options{Propagation: container.HostToContainer}})
			path := pod.Target(v) + "/repository"
			require.NoError(t, os.Mkdir(path, 0o755))
			inside := b.mountInside(path)
			reads(t, c, "/data/repository/file", "inside")
			b.awaitKnown(v, pod)
			before, calls := b.Mounts(), b.mountCallsFor(v)

			require.NoError(t, tc.spoil(inside))
			opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
			assert.Equal(t, event.SubmountFailed, opened.Reason)
			assert.Contains(t, opened.Error, "repository")
			b.skipped(v, event.NotRepairable)
			b.awaitAbnormal(v, pod, true)
			assert.Equal(t, before, b.Mounts())

			require.NoError(t, unix.Unmount(path, unix.MNT_DETACH))
			b.mountInside(path)
			assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
			reads(t, c, "/data/repository/file", "inside")
			assert.Equal(t, calls, b.mountCallsFor(v))
		})
	}
}

// The one automount point that needs no automount daemon is "tracing" in debugfs.
func TestMountThatExpiresIsNotTriggeredAgain(t *testing.T) {
	sandbox.NeedRoot(t)
	b := newBed(t, driver.Config{Mode: driver.Tmpfs}, "--poll-interval=1ms")
	v := b.volume()
	pod := b.NewPod(v)
	dir := pod.Target(v) + "/auto"
	require.NoError(t, os.Mkdir(dir, 0o755))
	point := filepath.Join(dir, "tracing")
	var stat unix.Statx_t
	if unix.Mount("debugfs", dir, "debugfs", 0, "") != nil || unix.Statx(0, point, unix.AT_NO_AUTOMOUNT, 0, &stat) != nil ||
		stat.Attributes&unix.STATX_ATTR_AUTOMOUNT == 0 {
		t.Skip("this kernel's debugfs has no automount point")
	}
	for range 10 {
		daemon := b.mountInside(point)
		node.Eventually(t, "the mount to be probed", func() bool {
			stats, err := daemon.Stats()
			return err == nil && len(stats.Ops) > 0
		})
		require.NoError(t, unix.Unmount(point, unix.MNT_DETACH))
		daemon.Await()
		require.Empty(t, b.Mounts().At(point))
	}
	b.awaitTicks(5)
	assert.Empty(t, b.Mounts().At(point))
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
}
