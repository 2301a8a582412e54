package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (b *bed) awaitCondition(v *node.Volume, want volume.Condition) {
	b.t.Helper()
	node.Eventually(b.t, "status to show "+string(want), func() bool { return b.status(v).Condition == want })
}

// awaitDaemonlessMount returns a volume that is mounted as GCS FUSE mounts it: its daemon starts later, in the pod.
func awaitDaemonlessMount(t *testing.T) (*bed, *node.Volume, *node.Pod) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s")
	v := b.volume()
	b.driver.Inject(driver.Fault{Kind: driver.ServeLate, Times: 1})
	pod := b.NewPod(v)
	pod.Start() // the sidecar, which does not mount the volume
	node.Await[event.VolumeUnknown](b.monitor, v.Match)
	b.awaitTicks(5)
	require.Empty(t, node.All[event.VolumeUnhealthy](b.monitor, v.Match))
	require.Equal(t, volume.Unknown, b.status(v).Condition)
	return b, v, pod
}

func TestMountWhoseDaemonHasYetToStartIsUnknownAndNoOutage(t *testing.T) {
	b, v, _ := awaitDaemonlessMount(t)
	require.NoError(t, v.Daemons()[0].Resume())
	b.awaitCondition(v, volume.Healthy)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor, v.Match), "a slow start is not Slow either")
	assert.Len(t, node.All[event.VolumeUnknown](b.monitor, v.Match), 1)
}

func TestMountThatNeverAnsweredIsUnresponsiveOnceAContainerHasIt(t *testing.T) {
	b, v, pod := awaitDaemonlessMount(t)
	c := pod.Start(node.Mount{Volume: v, Path: "/data", Options: container.Options{Unchecked: true}})
	assert.Equal(t, event.Unresponsive, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	require.NoError(t, v.Daemons()[0].Resume())
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
	reads(t, c, "/data/file", "root")
}

func TestAnswerThatIsNotUnderstoodIsSaidOnceAndIsNeverHealthy(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	for round := range 2 {
		b.awaitCondition(v, volume.Healthy)
		v.SetFaults(filesystem.Faults{Errno: unix.EDOM})
		b.awaitTicks(5)
		b.awaitCondition(v, volume.Unknown)
		assert.Contains(t, node.Await[event.VolumeUnknown](b.monitor, v.Match).Error, unix.EDOM.Error())
		b.awaitTicks(5)
		shown := b.status(v)
		assert.Equal(t, volume.Unknown, shown.Condition)
		assert.Contains(t, shown.Error, unix.EDOM.Error())
		assert.Len(t, node.All[event.VolumeUnknown](b.monitor, v.Match), round+1)
		v.SetFaults(filesystem.Faults{})
	}
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
	assert.Equal(t, 2, b.mountCallsFor(v))
}

func TestAnswerThatIsNotUnderstoodClosesNoOutage(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	b.pause()
	v.SetFaults(filesystem.Faults{Errno: unix.EIO})
	node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
	v.SetFaults(filesystem.Faults{Errno: unix.EDOM})
	b.awaitTicks(5)
	require.Empty(t, node.All[event.VolumeRecovered](b.monitor))
	assert.NotEqual(t, volume.Healthy, b.status(v).Condition)
	v.SetFaults(filesystem.Faults{})
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
}

func TestMountThatAlwaysRefusedUsIsSaidToBeUnknown(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volume()
	v.SetBackend(filesystem.Faults{Errno: unix.EACCES})
	b.NewPod(v)
	assert.Contains(t, node.Await[event.VolumeUnknown](b.monitor, v.Match).Error, unix.EACCES.Error())
	assert.Equal(t, volume.Unknown, b.status(v).Condition)
}
