package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Each of these changes something after a repair has been planned, and before it has begun.

// holdPlannedRepair breaks a volume and starts a monitor, whose repair then waits for the driver's
// capabilities until Release. Unless flags say otherwise it has neither events nor ticks.
func (b *bed) holdPlannedRepair(v *node.Volume, spoil func(), flags ...string) {
	b.t.Helper()
	b.monitor.Stop()
	spoil()
	require.NoError(b.t, b.Command("pause").Run())
	b.start(append([]string{"--poll-only"}, flags...)...)
	b.skipped(v, event.Paused)
	b.awaitAnotherProbe()
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Capabilities, Times: 1})
	require.NoError(b.t, b.Command("resume").Run())
	b.driver.AwaitHeld()
}

// awaitAnotherProbe returns once the monitor has read the table, and had a probe answered, from now on.
func (b *bed) awaitAnotherProbe() {
	witness := b.volume()
	b.awaitKnown(witness, b.NewPod(witness))
}

// holdPlannedFailover returns a hung volume, and a function that lets it answer.
func holdPlannedFailover(t *testing.T) (b *bed, v *node.Volume, answer func()) {
	b = newBed(t, driver.Config{Mode: driver.Direct}, "--probe-timeout=1s", "--hang-grace=1s")
	v, _, _ = b.app()
	b.holdPlannedRepair(v, func() { answer = hangAll(t, v) }, b.configure(anywhere(true)))
	return b, v, answer
}

func (b *bed) mountCallsFor(v *node.Volume) int {
	return len(slices.DeleteFunc(b.driver.Calls(driver.Stage, driver.Publish), func(c driver.Call) bool { return c.VolumeID != v.Handle }))
}

func TestPauseStopsARepairThatIsPlanned(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, _ := b.app()
	b.holdPlannedRepair(v, v.KillDaemon)
	require.NoError(t, b.Command("pause").Run())
	b.driver.Release()
	out, _ := b.Command("heal", v.Handle).CombinedOutput() // it waits for the attempt under way
	assert.Contains(t, string(out), "Paused")
	assert.Equal(t, 2, b.mountCallsFor(v))
}

func TestMountThatTheDriverRepairsMeanwhileIsKept(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, c := b.app()
	b.holdPlannedRepair(v, v.KillDaemon)
	v.StackFresh()
	b.driver.Release()
	assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor).Action)
	reads(t, c, "/data/file", "root")
	assert.Equal(t, 2, b.mountCallsFor(v))
}

// A daemon that lives may answer ENOTCONN too, while it has lost its servers.
func TestDaemonThatConnectsAgainMeanwhileIsLeftAlone(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, _ := b.app()
	b.holdPlannedRepair(v, func() { v.SetFaults(filesystem.Faults{Errno: unix.ENOTCONN}) })
	v.SetFaults(filesystem.Faults{})
	b.driver.Release()
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.Equal(t, 2, b.mountCallsFor(v))
}

func TestBindThatAppearsMeanwhileIsRepairedToo(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--probe-timeout=1s", "--hang-grace=1s")
	v := b.volume()
	pod := b.NewPod(v)
	b.awaitKnown(v, pod) // or its daemon might be one that has yet to start
	b.holdPlannedRepair(v, func() { hangAll(t, v) }, b.configure(anywhere(true)))
	bind := filepath.Join(pod.Dir, "volume-subpaths", v.Name, "app", "0")
	require.NoError(t, os.MkdirAll(bind, 0o750))
	require.NoError(t, unix.Mount(pod.Target(v), bind, "", unix.MS_BIND, ""))
	b.driver.Release()
	node.Await[event.VolumeRecovered](b.monitor)
	mounts := b.Mounts()
	assert.Equal(t, mounts.At(pod.Target(v))[0].Minor, mounts.At(bind)[0].Minor)
}

func TestBindMadeJustBeforeTheDeathIsRepairedToo(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-only")
	v := b.volume()
	pod := b.NewPod(v)
	b.awaitKnown(v, pod)
	bind := filepath.Join(pod.Dir, "volume-subpaths", v.Name, "app", "0")
	require.NoError(t, os.MkdirAll(bind, 0o750))
	require.NoError(t, unix.Mount(pod.Target(v)+"/dir", bind, "", unix.MS_BIND, ""))
	v.KillDaemon()
	pod.Publish(v, node.Claim{}) // which has the volume checked at once, and the table read later
	node.Await[event.VolumeRecovered](b.monitor)
	assert.FileExists(t, bind+"/file")
}

func TestHangThatEndsMeanwhileIsLeftAlone(t *testing.T) {
	b, v, answer := holdPlannedFailover(t)
	answer()
	node.Eventually(t, "the probe is answered", func() bool { return v.Stats().Hanging == 0 })
	b.awaitAnotherProbe()
	b.driver.Release()
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
}

func TestPodThatArrivesMeanwhileKeepsTheVolumeOnItsServer(t *testing.T) {
	b, v, _ := holdPlannedFailover(t)
	b.driver.BypassProxy()
	b.NewPod(v)
	b.driver.Release()
	b.skipped(v, event.DaemonHung)
	assert.NotContains(t, b.servers(), "b")
}

func TestFailoverRuleThatIsWithdrawnMeanwhileIsNotFollowed(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--probe-timeout=1s", "--hang-grace=1s")
	v, _, _ := b.app()
	b.holdPlannedRepair(v, func() { hangAll(t, v) }, b.configure(anywhere(true)), "--poll-only=false")
	b.configure("")
	node.Await[event.ConfigReloaded](b.monitor)
	b.driver.Release()
	b.skipped(v, event.DaemonHung)
	assert.NotContains(t, b.servers(), "b")
}
