package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestKilledDaemonIsRepairedForEveryPod(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: mode})
			v, first, c := b.app()
			second := b.NewPod(v)
			before := b.Mounts().Shape()

			v.KillDaemon()
			opened := node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
			assert.Equal(t, event.Disconnected, opened.Reason)
			closed := node.Await[event.VolumeRecovered](b.monitor, v.Match)
			assert.Equal(t, opened.Outage, closed.Outage)
			assert.Equal(t, event.ActionRemount, closed.Action)
			assert.Equal(t, 1, closed.Containers)

			node.Eventually(t, "both pods work", func() bool {
				_, err := os.ReadFile(second.Target(v) + "/file")
				_, errInside := c.Read("/data/file")
				return err == nil && errInside == nil
			})
			require.NoError(t, c.Write("/data/new", "text"))
			assert.Equal(t, before, b.Mounts().Shape())
			assert.Empty(t, b.driver.Calls(driver.Unpublish, driver.Unstage))
			if mode == driver.Staging {
				assert.ElementsMatch(t, []string{first.UID, second.UID}, opened.Pods)
				assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
			}
			node.Eventually(t, "the journal is removed", func() bool { return len(b.stateFiles("repairs")) == 0 })
			first.Delete()
			second.Delete()
			b.monitor.Stop()
			assert.Empty(t, b.Mounts())
		})
	}
}

func TestPollAloneRepairsAKilledDaemon(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-only", "--poll-interval=50ms")
	v, _, c := b.app()
	b.killAndRecover(v)
	reads(t, c, "/data/file", "root")
}

func TestRepairRepeatsTheRequestsAfterARestart(t *testing.T) {
	b := newBed(t, driver.Config{Attach: true})
	v := b.volumeOf(node.VolumeSpec{
		MountFlags: []string{"noatime"}, Context: map[string]string{"k": "v"}, PublishContext: map[string]string{"device": "d"},
		StageSecrets: map[string]string{"s": "one"}, PublishSecrets: map[string]string{"p": "two"},
	})
	pod := b.NewPod()
	pod.Publish(v, node.Claim{ReadOnly: true})
	b.monitor.Kill()
	v.KillDaemon()
	b.start()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 1, v.Match)
	assert.Empty(t, node.All[event.RepairSkipped](b.monitor))

	for method, empty := range map[driver.Method]proto.Message{driver.Stage: &csi.NodeStageVolumeRequest{}, driver.Publish: &csi.NodePublishVolumeRequest{}} {
		calls := b.driver.Calls(method)
		require.Len(t, calls, 2)
		original, repeated := proto.Clone(empty), proto.Clone(empty)
		require.NoError(t, calls[0].Decode(original))
		require.NoError(t, calls[1].Decode(repeated))
		assert.True(t, proto.Equal(original, repeated), "%v became %v", original, repeated)
	}
	assert.ErrorIs(t, os.WriteFile(pod.Target(v)+"/x", nil, 0o644), unix.EROFS)
}

func TestOnlyTheDeadPodsMountIsMadeAgain(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, first, _ := b.app()
	second := b.NewPod(v)
	kept := b.Mounts().At(second.Target(v))
	require.NoError(t, v.Daemons()[0].Kill())
	assert.Equal(t, []string{first.UID}, node.Await[event.VolumeUnhealthy](b.monitor).Pods)
	node.Await[event.VolumeRecovered](b.monitor)
	assert.Equal(t, kept, b.Mounts().At(second.Target(v)))
	assert.Equal(t, 3, b.mountCalls())
}

func TestVanishedMountIsMadeAgain(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, _ := b.app()
	b.awaitKnown(v, pod)
	require.NoError(t, unix.Unmount(pod.Target(v), unix.MNT_DETACH))
	assert.Equal(t, event.NotMounted, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
	node.Await[event.VolumeRecovered](b.monitor)
	assert.FileExists(t, pod.Target(v)+"/file")
}

func TestDriverNotNamedIsOnlyReported(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	b := &bed{Node: n, t: t, driver: n.StartDriver(driver.Config{})}
	b.flags = append(b.driver.UseProxy(), "--heal=another.example")
	b.start()
	v, _, _ := b.app()
	before := b.Mounts()
	v.KillDaemon()
	b.skipped(v, event.ReportOnly)
	b.monitor.Stop()
	assert.Equal(t, before, b.Mounts())
	assert.Equal(t, 2, b.mountCalls())
}

func TestVolumeMountedBeforeTheProxyIsReportedWithoutARequest(t *testing.T) {
	b := newBed(t, driver.Config{})
	b.driver.BypassProxy()
	v, _, _ := b.app()
	v.KillDaemon()
	assert.Contains(t, b.skipped(v, event.NoRequest).Detail, "before the proxy")
}

func TestFailingRepairBacksOffAndStalls(t *testing.T) {
	b := newBed(t, driver.Config{}, "--stall-after=200ms")
	v, _, c := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, Message: "bucket is away"})
	v.KillDaemon()
	failures := node.AwaitCount[event.RemountFailed](b.monitor, 3)
	for i, failure := range failures[:3] {
		assert.Equal(t, i+1, failure.Attempt)
		assert.InEpsilon(t, 100*time.Millisecond<<i, time.Duration(failure.RetryIn), 0.21)
		assert.Contains(t, failure.Error, "bucket is away")
	}
	assert.Equal(t, event.AttemptsFail, node.AwaitCount[event.RecoveryStalled](b.monitor, 1)[0].Cause)
	b.driver.Clear()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
	assert.Len(t, node.All[event.RecoveryStalled](b.monitor), 1)
	assert.Len(t, node.All[event.VolumeUnhealthy](b.monitor), 1)
}

func TestRefusedCredentialsWaitLongestUntilTheDriverReturns(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, VolumeID: v.Handle, Code: codes.PermissionDenied})
	v.KillDaemon()
	assert.Equal(t, event.Duration(time.Minute), node.Await[event.RemountFailed](b.monitor).RetryIn)
	b.awaitTicks(5)
	assert.Len(t, node.All[event.RemountFailed](b.monitor), 1, "a poll ends no wait")
	b.driver.Restart()
	assert.Less(t, node.Await[event.VolumeRecovered](b.monitor).Downtime, event.Duration(time.Minute))
}

func TestOutageOfADeletedPodIsClosed(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, pod, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	v.KillDaemon()
	opened := node.Await[event.VolumeUnhealthy](b.monitor)
	node.Await[event.RemountFailed](b.monitor)
	pod.Delete()
	assert.Equal(t, opened.Outage, node.Await[event.VolumeRemoved](b.monitor).Outage)
	assert.Empty(t, b.Mounts())
	assert.Empty(t, b.stateFiles("requests"))
}

func TestKubeletDirectoryMayBeALink(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	link := n.Dir + "/link"
	require.NoError(t, os.Symlink(n.KubeletDir, link))
	b := &bed{Node: n, t: t, driver: n.StartDriver(driver.Config{})}
	b.flags = append(b.driver.UseProxy(), "--heal=*", "--kubelet-dir="+link)
	b.start()
	v := b.volume()
	c := b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	b.killAndRecover(v)
	reads(t, c, "/data/file", "sub")
}
