//go:build nfs

package nfs

import (
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (a workload) recreateExport(t *testing.T, text string) {
	seed(t, a.export+".new", text)
	require.NoError(t, os.RemoveAll(a.export))
	require.NoError(t, os.Rename(a.export+".new", a.export))
}

func TestStaleExportIsRepairedUnderARunningReader(t *testing.T) {
	b := newBed(t)
	b.start("")
	a, neighbour := b.app(b.server.ip()), b.app(b.server.ip())
	a.reads(t, "first")
	require.Equal(t, a.Mounts().At("/data")[0].Minor, neighbour.Mounts().At("/data")[0].Minor, "two exports, one device number")
	host, inside := b.Mounts().Shape(), a.Mounts().Shape()

	a.recreateExport(t, "second")
	opened := node.Await[event.VolumeUnhealthy](b.monitor, a.volume.Match)
	assert.Equal(t, event.Stale, opened.Reason)
	assert.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor, a.volume.Match).Containers)
	a.reads(t, "second")
	assert.Equal(t, host, b.Mounts().Shape())
	assert.Equal(t, inside, a.Mounts().Shape())

	neighbour.reads(t, "first")
	assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
	assert.Equal(t, 1, b.publishes(neighbour))
}

func TestStaleBindThatLooksLikeTheFreshMountIsFound(t *testing.T) {
	b := newBed(t)
	b.start("")
	a := b.app(b.server.ip())
	b.monitor.Stop()
	a.recreateExport(t, "second")
	require.NoError(t, unix.Unmount(a.pod.Target(a.volume), unix.MNT_DETACH))
	b.driver.BypassProxy()
	a.pod.Publish(a.volume, node.Claim{})

	b.start("")
	assert.Equal(t, event.StaleBind, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
	assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor).Action)
	a.reads(t, "second")
}

func TestRootSquashRaisesNoAlarm(t *testing.T) {
	b := newBed(t)
	shell(t, "on_server %d exportfs -i -o rw,fsid=0,insecure,root_squash,no_subtree_check '*:/srv'", b.server.number)
	b.start("", "--poll-interval=100ms")
	export, err := os.MkdirTemp("/srv", "private") // mode 0700
	require.NoError(t, err)
	v := b.driver.NewVolume(node.VolumeSpec{
		MountFlags: []string{"vers=4.1"}, Context: map[string]string{driver.KeyServer: b.server.ip(), driver.KeyShare: strings.TrimPrefix(export, "/srv")},
	})
	pod := b.NewPod(v)
	_, err = os.ReadDir(pod.Target(v))
	require.ErrorIs(t, err, unix.EACCES)

	// Usage shows that a probe has been answered.
	client := csi.NewNodeClient(b.driver.Dial())
	node.Eventually(t, "the volume is probed", func() bool {
		reply, err := client.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.Handle, VolumePath: pod.Target(v)})
		require.NoError(t, err)
		require.False(t, reply.GetVolumeCondition().GetAbnormal())
		return reply.GetUsage()[0].GetTotal() > 0
	})
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
}
