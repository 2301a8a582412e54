package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestKilledDaemonDisconnectsAContainerAndKeepsItsData(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, mode)
			c := b.start()
			require.NoError(t, c.StartWriter("/data/log", time.Millisecond))
			Eventually(t, "records", func() bool { p, _ := c.Progress("/data/log"); return p.Acknowledged > 3 })

			b.volume.KillDaemon()

			_, err := c.Read("/data/dir/file")
			require.ErrorIs(t, err, unix.ENOTCONN)
			progress, err := c.StopWriter("/data/log")
			require.NoError(t, err)
			require.NoError(t, app.Verify(b.volume.Backing+"/log", progress))
			require.Error(t, app.Verify(b.volume.Backing+"/log", app.Progress{Acknowledged: progress.Acknowledged + 2}))
			b.pod.Delete()
			assert.Empty(t, b.Mounts())
			assert.NoDirExists(t, b.pod.Dir)
		})
	}
}

func TestContainerGetsItsMountsAndNoOthers(t *testing.T) {
	b := newBed(t, driver.Staging)
	v := b.volume
	inline := b.pod.Inline(b.driver, VolumeSpec{})
	c := b.pod.Start(
		Mount{HostPath: b.pod.EmptyDir(), Path: "/data/scratch"},
		Mount{Volume: v, Path: "/data"},
		Mount{Volume: inline, Path: "/data/inline"},
		Mount{Volume: v, Path: "/ro", Options: container.Options{ReadOnly: true, NoExec: true}},
		Mount{Volume: v, Path: "/dir", SubPath: "dir", Options: container.Options{Propagation: container.HostToContainer}},
		Mount{Volume: v, Path: "/etc/file", SubPath: "dir/file"},
		Mount{Volume: v, Path: "/both", Options: container.Options{Propagation: container.Bidirectional}},
	)

	assert.Len(t, c.Mounts(), 9, "the seven, the root and the program")
	assert.Subset(t, c.Mounts().Shape(), []string{
		"/data root=/ type=fuse.testbed rw,nosuid,nodev,relatime []",
		"/data/inline root=/ type=fuse.testbed rw,nosuid,nodev,relatime []",
		"/ro root=/ type=fuse.testbed ro,noexec,relatime []",
		"/dir root=/dir type=fuse.testbed rw,nosuid,nodev,relatime [master]",
		"/etc/file root=/dir/file type=fuse.testbed rw,nosuid,nodev,relatime []",
	})
	assert.Equal(t, b.Mounts().At(b.target)[0].Optional, c.Mounts().At("/both")[0].Optional)
	assertReads(t, c, "/etc/file")
	require.ErrorIs(t, c.Write("/ro/new", ""), unix.EROFS)
	assert.Len(t, b.Mounts(), 5, "staging, two targets and two subPaths")
	b.pod.Delete()
	assert.Empty(t, b.Mounts())
}

func TestMountCanBeIDMapped(t *testing.T) {
	sandbox.NeedKernel(t, 6, 12)
	b := newBed(t, driver.Staging)
	v := b.driver.NewVolume(VolumeSpec{Context: map[string]string{driver.KeyIDMap: "true"}})
	c := b.NewPod(v).Start(Mount{Volume: v, Path: "/data", Options: container.Options{IDMapped: true}})
	assert.Contains(t, c.Mounts().At("/data")[0].Options, "idmapped")
	assert.NoError(t, c.Write("/data/file", "text"))
}

func TestHeldContainerIsInItsPodsCgroup(t *testing.T) {
	b := newBed(t, driver.Staging)
	for naming, want := range map[CgroupDriver]string{
		Cgroupfs: "/pod" + b.pod.UID + "/",
		Systemd:  "-pod" + strings.ReplaceAll(b.pod.UID, "-", "_") + ".slice/",
	} {
		for step, mounts := range map[container.Step]int{container.BeforePivot: 0, container.BeforeExec: 1} {
			b.pod.Cgroups = naming
			c := b.pod.StartSpec(ContainerSpec{Hold: step, Mounts: []Mount{{Volume: b.volume, Path: "/data"}}})
			cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", c.PID()))
			require.NoError(t, err)
			assert.Contains(t, string(cgroups), want)
			assert.Len(t, c.Mounts().At("/data"), mounts)
			c.Resume()
			assertReads(t, c, "/data/dir/file")
		}
	}
}

func TestApplicationHoldsWhatItIsToldTo(t *testing.T) {
	b := newBed(t, driver.Staging)
	c := b.start()
	require.NoError(t, c.Chdir("/data/dir"))
	require.NoError(t, c.Open("file"))
	require.ErrorIs(t, c.WriteHeld("file", "x"), unix.EBADF)
	require.NoError(t, c.Map("mapped"))
	require.NoError(t, c.WriteHeld("mapped", "dirty"))

	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", c.PID()))
	require.NoError(t, err)
	assert.Regexp(t, `rw-s .*/data/dir/mapped`, string(maps))
	require.NoError(t, c.Close("mapped"))
	text, err := c.Read("mapped")
	require.NoError(t, err)
	assert.Equal(t, "dirty", strings.TrimRight(text, "\x00"))
}

func TestDeleteReportsABusyMount(t *testing.T) {
	b := newBed(t, driver.Tmpfs)
	dir, err := os.Open(b.target)
	require.NoError(t, err)
	assert.True(t, IsBusy(b.pod.TryDelete()))
	require.NoError(t, dir.Close())
	// A child that another test is starting may hold a copy of the descriptor.
	Eventually(t, "the pod to go", func() bool { return b.pod.TryDelete() == nil })
	assert.NoDirExists(t, filepath.Dir(b.volume.StagingPath))
}
