package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// anywhere is a failover rule that leaves only the rule under test in the way of a repair.
func anywhere(allowPendingWrites bool) string {
	return fmt.Sprintf("failover: [{driver: %s, volumes: '*', allowPendingWrites: %t, alternatives: [{volumeContext: {server: b}}]}]",
		driver.DefaultName, allowPendingWrites)
}

func TestSlowVolumeIsReportedAndNotRepaired(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=5s")
	b.restart(b.configure(anywhere(true)))
	v, _, _ := b.app()
	v.SetFaults(filesystem.Faults{Delay: 1500 * time.Millisecond, Only: []filesystem.Op{filesystem.Statfs}})
	assert.Equal(t, event.Slow, b.skipped(v, event.NotRepairable).Reason)
	v.SetFaults(filesystem.Faults{})
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.Equal(t, 2, b.mountCalls())
}

func TestHangWithinTheGraceIsLeftAlone(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1h")
	b.restart(b.configure(anywhere(true)))
	v, _, _ := b.app()
	before := b.Mounts()
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, event.Unresponsive, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	b.awaitTicks(5)
	require.Equal(t, before, b.Mounts())
	v.SetFaults(filesystem.Faults{})
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
}

func TestHungDaemonIsNotReplacedUntilItEnds(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s", "--stall-after=100ms")
	v, _, c := b.app()
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, event.DaemonHung, node.Await[event.RecoveryStalled](b.monitor).Cause)
	assert.Equal(t, 2, b.mountCalls())
	v.KillDaemon()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

func TestWritersHoldOffTheReplacementOfAHungMount(t *testing.T) {
	for name, hold := range map[string]func(*node.Container, string) error{
		"descriptor": func(c *node.Container, path string) error { return c.OpenWritable(path) },
		"mapping":    func(c *node.Container, path string) error { return c.Map(path) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
			b.restart(b.configure(anywhere(false)))
			v, pod, writer := b.app()
			reader := pod.Start(node.Mount{Volume: v, Path: "/data"})
			require.NoError(t, reader.Open("/data/dir/file"))
			require.NoError(t, hold(writer, "/data/file"))
			v.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
			assert.Contains(t, b.skipped(v, event.PendingWrites).Detail, fmt.Sprint("process ", writer.PID()))
			assert.Equal(t, 2, b.mountCalls())

			require.NoError(t, writer.Close("/data/file"))
			assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
		})
	}
}

func TestDetachDoesNotAbortTheOldMount(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
	b.restart(b.configure(anywhere(true)))
	v, _, c := b.app()
	require.NoError(t, c.OpenWritable("/data/log"))
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, 1, node.Await[event.VolumeFailedOver](b.monitor).Alternative)
	assert.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor).OpenFiles)
	reads(t, c, "/data/file", "root")

	v.SetFaults(filesystem.Faults{})
	require.NoError(t, c.WriteHeld("/data/log", "late"))
	reads(t, c, "/data/log", "late")
}

func TestWriterBlockedInOpenHoldsOffTheReplacement(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=3s")
	b.restart(b.configure(anywhere(false)))
	v, _, c := b.app()
	v.SetFaults(filesystem.Faults{Hang: true})
	written := make(chan error, 1)
	go func() { written <- c.Write("/data/file", "old") }()
	assert.Contains(t, b.skipped(v, event.PendingWrites).Detail, "waiting to open")
	b.configure("paused: true")
	node.Await[event.ConfigReloaded](b.monitor)
	v.SetFaults(filesystem.Faults{})
	require.NoError(t, <-written)
	assert.Equal(t, 2, b.mountCalls())
}

// hangAll hangs the daemons that the volume has now, and returns a function that lets them go on.
func hangAll(t *testing.T, v *node.Volume) (resume func()) {
	daemons := v.Daemons()
	v.SetFaults(filesystem.Faults{Hang: true})
	resume = func() {
		for _, daemon := range daemons {
			_ = daemon.Set(filesystem.Faults{}) // it may have ended with its last mount
		}
	}
	t.Cleanup(resume)
	return resume
}

// servers returns the server that each publish named.
func (b *bed) servers() []string { return b.serversOf(nil) }

// serversOf is servers for one volume, or with nil for all.
func (b *bed) serversOf(v *node.Volume) (names []string) {
	for _, call := range b.driver.Calls(driver.Publish) {
		var request csi.NodePublishVolumeRequest
		require.NoError(b.t, call.Decode(&request))
		if v == nil || call.VolumeID == v.Handle {
			names = append(names, request.GetVolumeContext()["server"])
		}
	}
	return names
}

func TestFailoverThatMovedOnePodMovesTheOtherToo(t *testing.T) {
	for name, code := range map[string]codes.Code{"at the next attempt": codes.Internal, "when the old server returns": codes.Unauthenticated} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=3s")
			v, _, _ := b.app()
			b.NewPod(v)
			b.monitor.Stop()
			resume := hangAll(t, v)
			b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Skip: 1, Times: 1, Code: code})
			b.start(b.configure(anywhere(true)))
			node.Await[event.RemountFailed](b.monitor)
			if code == codes.Unauthenticated {
				resume()
			}
			node.Await[event.VolumeRecovered](b.monitor)
			assert.Equal(t, []string{"", "", "b", "b", "b"}, b.servers())
		})
	}
}

func TestFailoverWhoseAnswerIsLateIsRemembered(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s", "--call-timeout=3s")
	b.restart(b.configure(anywhere(true)))
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.HoldAfter, Method: driver.Publish, Times: 1})
	resume := hangAll(t, v)
	node.Await[event.VolumeFailedOver](b.monitor)
	assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
	b.driver.Release()
	resume()
	node.Eventually(t, "the old daemon ends", func() bool { return len(v.Daemons()) == 1 })
	b.killAndRecover(v)
	assert.Equal(t, []string{"", "b", "b"}, b.servers())
}

func TestLateFailoverIsDroppedWhilePaused(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s", "--call-timeout=1s")
	b.restart(b.configure(anywhere(true)))
	v, pod, _ := b.app()
	device := b.Mounts().At(pod.Target(v))[0].Minor
	b.driver.Inject(driver.Fault{Kind: driver.LandLate, Times: 1}, driver.Fault{Kind: driver.MountAgain},
		driver.Fault{Kind: driver.Fail, Skip: 1, Code: codes.Unauthenticated})
	resume := hangAll(t, v)
	node.AwaitCount[event.RemountFailed](b.monitor, 2)
	b.configure("paused: true\n" + anywhere(true))
	node.Await[event.ConfigReloaded](b.monitor)
	b.driver.Release()
	b.driver.AwaitIdle()
	node.Eventually(t, "the late mount is gone", func() bool { return len(b.Mounts()) == 1 })
	assert.Equal(t, device, b.Mounts()[0].Minor)
	resume()
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
}

func TestHungNestedVolumeDoesNotBlockTheMonitor(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s")
	outer, inner := b.volume(), b.volume()
	b.NewPod(outer, inner).Start(node.Mount{Volume: outer, Path: "/data"}, node.Mount{Volume: inner, Path: "/data/dir", SubPath: "dir"})
	b.awaitNestedMounts()
	hangAll(t, inner)
	node.Await[event.VolumeUnhealthy](b.monitor, inner.Match)
	outer.KillDaemon()
	assert.Contains(t, node.Await[event.PodRestartNeeded](b.monitor).Detail, "which is Unresponsive")
	b.monitor.Stop()
}

// failOver hangs a volume of a bed that has the anywhere rule, and waits until nothing is left of its old mount.
func (b *bed) failOver(v *node.Volume) {
	b.t.Helper()
	resume := hangAll(b.t, v)
	require.Equal(b.t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
	resume()
	node.Eventually(b.t, "the old daemon ends", func() bool { return len(v.Daemons()) == 1 })
}

func TestAlternativeIsRememberedForAsLongAsTheVolumeStaysStaged(t *testing.T) {
	for want, replace := range map[string]func(*bed, *node.Volume, *node.Pod) *node.Pod{
		"b": func(b *bed, v *node.Volume, old *node.Pod) *node.Pod {
			defer old.Delete()
			require.NoError(b.t, os.Chtimes(filepath.Dir(v.StagingPath), time.Time{}, time.Now())) // as a failed attempt may
			return b.NewPod(v)
		},
		"": func(b *bed, v *node.Volume, old *node.Pod) *node.Pod {
			old.Delete()
			return b.NewPod(v)
		},
	} {
		t.Run("server="+want, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
			rule := b.configure(anywhere(true))
			b.restart(rule)
			v, pod, _ := b.app()
			b.failOver(v)

			b.monitor.Stop()
			b.driver.BypassProxy()
			pod = replace(b, v, pod)
			b.driver.UseProxy()
			b.start(rule)
			pod.Publish(v, node.Claim{})
			b.killAndRecover(v)
			servers := b.servers()
			assert.Equal(t, want, servers[len(servers)-1])
		})
	}
}
