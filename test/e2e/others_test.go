package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// In each of these, something that is wrong with one path must not hold up the repair of another.

// kubeletPause is the time between kubelet's tries.
const kubeletPause = 20 * time.Millisecond

// user is a pod of a volume, with its container and, without staging, its own daemon.
type user struct {
	*node.Container
	pod    *node.Pod
	volume *node.Volume
	daemon filesystem.Daemon
}

func (b *bed) user(v *node.Volume) user {
	b.t.Helper()
	pod := b.NewPod(v)
	daemons := v.Daemons()
	u := user{pod.Start(node.Mount{Volume: v, Path: "/data"}), pod, v, daemons[len(daemons)-1]}
	b.t.Cleanup(func() { _ = u.daemon.Set(filesystem.Faults{}) }) // it may have ended
	return u
}

func (u user) target() string { return u.pod.Target(u.volume) }

func (u user) use() oracle.Use {
	return oracle.Use{Volume: u.volume, Pod: u.pod, Container: u.Container, Try: func() error { _, err := u.Read("/data/file"); return err }}
}

// arrive has kubelet publish the volume for a new pod, again and again, with this fault.
func (b *bed) arrive(v *node.Volume, fault driver.Fault) (*node.Pod, *node.Operation) {
	pod := b.NewPod()
	fault.Path = pod.Target(v)
	b.driver.Inject(fault)
	return pod, b.Retry(kubeletPause, func() error { return pod.TryPublish(v, node.Claim{}) })
}

func (b *bed) awaitCause(v *node.Volume, cause event.Cause) (shown report.VolumeStatus) {
	b.t.Helper()
	node.Eventually(b.t, "status to give the cause "+string(cause), func() bool { shown = b.status(v); return shown.Cause == cause })
	return shown
}

func (b *bed) callsAt(path string, method driver.Method) []driver.Call {
	return slices.DeleteFunc(b.driver.Calls(method), func(c driver.Call) bool { return c.Path != path })
}

func TestPublishThatHangsHoldsUpNoOtherPath(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config)
		v := b.volume()
		first := b.user(v)
		pod, publish := b.arrive(v, driver.Fault{Kind: driver.Hang, Times: 1})
		b.driver.AwaitHeld()
		b.killAndRecover(v)
		reads(t, first.Container, "/data/file", "root")
		require.Zero(t, publish.Failures(), "the call is still the first")

		b.driver.Release()
		publish.Await()
		second := user{Container: pod.Start(node.Mount{Volume: v, Path: "/data"}), pod: pod, volume: v}
		oracle.Await(t, b.Node, b.monitor, first.use(), second.use())
	})
}

func TestUnpublishThatHangsHoldsUpNoFailover(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
		b.restart(b.configure(anywhere(true)))
		v := b.volume()
		staying, leaving := b.user(v), b.user(v)
		b.awaitKnown(v, leaving.pod) // so that its last probe was answered, and it gets no other
		b.driver.Inject(driver.Fault{Kind: driver.Hang, Method: driver.Unpublish})
		teardown := b.Retry(kubeletPause, leaving.pod.TryDelete)
		b.driver.AwaitHeld()
		old := b.Mounts().At(leaving.target())

		resume := hangAll(t, v)
		assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
		reads(t, staying.Container, "/data/file", "root")
		require.Zero(t, teardown.Failures(), "the call is still the first")
		assert.Equal(t, old, b.Mounts().At(leaving.target()), "that path is kubelet's")

		resume()
		b.driver.Release()
		teardown.Await()
		oracle.Await(t, b.Node, b.monitor, staying.use())
	})
}

func TestTeardownOfAnotherPodNeitherWaitsForARepairNorEndsIt(t *testing.T) {
	for name, config := range map[string]driver.Config{"retried, with staging": {}, "begun meanwhile": {Mode: driver.Direct}} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, config)
			v := b.volume()
			staying, leaving := b.user(v), b.user(v)
			held := staying.target()
			if config.Mode != driver.Direct {
				held = v.StagingPath
				stuckTeardowns["unpublish fails"](b, v, leaving.pod)
			}
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Path: held, Times: 1})
			require.NoError(t, staying.daemon.Kill())
			b.driver.AwaitHeld()

			b.delete(leaving.pod)
			assert.Equal(t, held, b.driver.AwaitHeld().Path)
			assert.Equal(t, event.InProgress, b.status(v).Cause)
			b.driver.Release()
			node.Await[event.VolumeRecovered](b.monitor)
			assert.Len(t, slices.Concat(b.callsAt(held, driver.Stage), b.callsAt(held, driver.Publish)), 2, "kubelet's, and one of the repair's")
			oracle.Await(t, b.Node, b.monitor, staying.use())
		})
	}
}

// Kubelet publishes every path again after it restarts.
func TestPathIsLeftToKubeletsOwnCallWhichIsNamedAndStalls(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--stall-after=100ms")
	v := b.volume()
	busy, other := b.user(v), b.user(v)
	b.awaitKnown(v, other.pod)
	resume := b.pause()
	v.KillDaemon()
	b.awaitAbnormal(v, busy.pod, true)
	b.driver.Inject(driver.Fault{Kind: driver.Hang, Path: busy.target(), Times: 1})
	again := b.Retry(kubeletPause, func() error { return busy.pod.TryPublish(v, node.Claim{}) })
	b.driver.AwaitHeld()
	dead := b.Mounts().At(busy.target())
	resume()

	eventuallyReads(t, other.Container, "/data/file", "root")
	stalled := node.Await[event.RecoveryStalled](b.monitor)
	assert.Equal(t, event.KubeletCall, stalled.Cause)
	assert.Contains(t, stalled.Detail, "publish "+busy.target())
	assert.Equal(t, dead, b.Mounts().At(busy.target()))
	oracle.Await(t, b.Node, b.monitor, busy.use(), other.use())

	b.driver.Release()
	again.Await()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, busy.Container, "/data/file", "root")
}

func TestPublishThatBindsAStagingPathUnderRepairIsAnsweredAfterItAndEndsOnTheNewMount(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	first := b.user(v)
	b.driver.Inject(driver.Fault{Kind: driver.BindBlindly})
	pod, publish := b.arrive(v, driver.Fault{Kind: driver.Hang, Times: 1})
	b.driver.AwaitHeld()
	// The stage is held once more after its work, so the release lets the publish and the mount race.
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1}, driver.Fault{Kind: driver.HoldAfter, Method: driver.Stage, Times: 1})
	v.KillDaemon()
	staging := func() bool {
		calls := b.driver.Calls(driver.Stage)
		return len(calls) == 2 && calls[1].State == driver.Held
	}
	node.Eventually(t, "the repair to stage", staging)
	b.driver.Release()
	node.Eventually(t, "the driver to answer the publish, and mount", func() bool {
		return b.callsAt(pod.Target(v), driver.Publish)[0].State == driver.Done && len(v.Daemons()) == 1 && staging()
	})
	b.awaitAnotherProbe()
	require.False(t, publish.Succeeded())

	b.driver.Release()
	publish.Await()
	second := user{Container: pod.Start(node.Mount{Volume: v, Path: "/data"}), pod: pod, volume: v}
	eventuallyReads(t, second.Container, "/data/file", "root")
	eventuallyReads(t, first.Container, "/data/file", "root")
	oracle.Await(t, b.Node, b.monitor, first.use(), second.use())
}

func TestFullCycleNeverCutsOffACallOfKubelets(t *testing.T) {
	b := newBed(t, driver.Config{})
	v := b.volume()
	first := b.user(v)
	_, publish := b.arrive(v, driver.Fault{Kind: driver.Hang, Times: 1})
	b.driver.AwaitHeld()
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
	v.KillDaemon()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "kubelet has a call under way")
	assert.Empty(t, b.driver.Calls(driver.Unstage, driver.Unpublish))
	b.driver.Release()
	publish.Await()
	eventuallyReads(t, first.Container, "/data/file", "root")
}

func TestDeadDaemonIsReplacedWhileAnotherOfTheSameHandleHangs(t *testing.T) {
	for cause, config := range map[event.Cause]string{event.DaemonHung: "", event.PendingWrites: anywhere(false)} {
		t.Run(string(cause), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
			b.restart(b.configure(config))
			v := b.volume()
			hung, dead := b.user(v), b.user(v)
			require.NoError(t, hung.OpenWritable("/data/log"))
			require.NoError(t, hung.daemon.Set(filesystem.Faults{Hang: true}))
			b.skipped(v, event.DaemonHung)
			before := b.Mounts().At(hung.target())

			require.NoError(t, dead.daemon.Kill())
			eventuallyReads(t, dead.Container, "/data/file", "root")
			b.skipped(v, cause)
			assert.Equal(t, []string{"", "", ""}, b.servers(), "it stays on the server of the one that hangs")
			assert.Equal(t, before, b.Mounts().At(hung.target()))
			b.awaitCause(v, event.DaemonHung)

			require.NoError(t, hung.daemon.Set(filesystem.Faults{}))
			node.Await[event.VolumeRecovered](b.monitor)
			oracle.Await(t, b.Node, b.monitor, hung.use(), dead.use())
		})
	}
}

func TestPathWhoseRepairIsStuckHoldsUpNoOther(t *testing.T) {
	for name, fault := range map[string]driver.Fault{
		"the call hangs":        {Kind: driver.HoldBefore},
		"the mount never comes": {Kind: driver.MountLate},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Direct}, "--call-timeout=2s")
			v := b.volume()
			users := []user{b.user(v), b.user(v)}
			if users[0].target() > users[1].target() { // the first is repaired first
				slices.Reverse(users)
			}
			fault.Path = users[0].target()
			b.driver.Inject(fault)
			resume := b.pause()
			v.KillDaemon()
			b.awaitAbnormal(v, users[0].pod, true)
			b.awaitAbnormal(v, users[1].pod, true)
			resume()
			eventuallyReads(t, users[1].Container, "/data/file", "root")
			oracle.Await(t, b.Node, b.monitor, users[0].use(), users[1].use())
		})
	}
}

func TestVolumeThatLeavesTheLineKeepsNoSlot(t *testing.T) {
	b := newBed(t, driver.Config{}, "--parallel-repairs=1")
	first, leaver, last := b.user(b.volume()), b.user(b.volume()), b.user(b.volume())
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1})
	first.volume.KillDaemon()
	b.driver.AwaitHeld()
	for _, u := range []user{leaver, last} {
		u.volume.KillDaemon()
		b.awaitCause(u.volume, event.Queued)
	}
	b.delete(leaver.pod)
	b.driver.Release()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 2)
	reads(t, last.Container, "/data/file", "root")
}

func TestRepairThatWaitsForASlotSaysSo(t *testing.T) {
	b := newBed(t, driver.Config{}, "--parallel-repairs=1")
	first, second := b.user(b.volume()), b.user(b.volume())
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1})
	first.volume.KillDaemon()
	b.driver.AwaitHeld()
	second.volume.KillDaemon()
	node.Eventually(t, "status to name the wait", func() bool {
		shown := b.status(second.volume)
		return shown.Cause == event.Queued && strings.Contains(shown.Detail, "--parallel-repairs")
	})
	b.driver.Release()
	node.AwaitCount[event.VolumeRecovered](b.monitor, 2)
}
