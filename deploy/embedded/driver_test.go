package embedded_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/pause"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// bed is a node whose driver has the monitor inside it, and a pod that uses a volume at /data and a subPath at /sub.
type bed struct {
	*node.Node
	t         *testing.T
	driver    *node.Driver
	volume    *node.Volume
	pod       *node.Pod
	container *node.Container
}

func newBed(t *testing.T, mode driver.Mode) *bed {
	t.Helper()
	t.Parallel()
	b := &bed{Node: node.New(t), t: t}
	b.driver = b.StartDriver(driver.Config{Mode: mode, KubeletDir: b.KubeletDir, StateDir: b.StateDir})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the monitor's events:\n%s", b.events())
		}
	})
	b.volume = b.driver.NewVolume(node.VolumeSpec{PublishSecrets: map[string]string{"password": "hunter2"}})
	b.volume.Seed("file", "root")
	b.volume.Seed("dir/file", "sub")
	b.pod = b.NewPod(b.volume)
	b.container = b.pod.Start(node.Mount{Volume: b.volume, Path: "/data"}, node.Mount{Volume: b.volume, Path: "/sub", SubPath: "dir"})
	return b
}

func (b *bed) events() string {
	text, _ := os.ReadFile(b.driver.EventsFile()) // there is none before the first event
	return string(text)
}

func (b *bed) await(event string) {
	b.t.Helper()
	node.Eventually(b.t, event, func() bool { return strings.Contains(b.events(), "event."+event+"\n") })
}

func (b *bed) containerWorks() {
	b.t.Helper()
	for path, want := range map[string]string{"/data/file": "root", "/sub/file": "sub"} {
		got, err := b.container.Read(path)
		require.NoError(b.t, err)
		assert.Equal(b.t, want, got)
	}
}

func (b *bed) condition() *csi.VolumeCondition {
	b.t.Helper()
	reply, err := csi.NewNodeClient(b.driver.Dial()).NodeGetVolumeStats(b.t.Context(),
		&csi.NodeGetVolumeStatsRequest{VolumeId: b.volume.Handle, VolumePath: b.pod.Target(b.volume)})
	require.NoError(b.t, err)
	return reply.GetVolumeCondition()
}

func TestKilledDaemonIsRepairedInARunningContainer(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, mode)
			host, inside := b.Mounts().Shape(), b.container.Mounts().Shape()
			b.volume.KillDaemon()
			b.await("VolumeRecovered")
			b.containerWorks()
			assert.Equal(t, host, b.Mounts().Shape())
			assert.Equal(t, inside, b.container.Mounts().Shape())
			publishes := b.driver.Calls(driver.Publish)
			require.Len(t, publishes, 2)
			var again csi.NodePublishVolumeRequest
			require.NoError(t, publishes[1].Decode(&again))
			assert.Equal(t, b.volume.PublishSecrets, again.GetSecrets())

			b.pod.Delete()
			assert.Empty(t, b.Mounts())
			stored, err := filepath.Glob(b.StateDir + "/requests/*")
			require.NoError(t, err)
			assert.Empty(t, stored)
		})
	}
}

func TestRestartedDriverRepairsTheMountsThatDiedWithIt(t *testing.T) {
	b := newBed(t, driver.Staging)
	b.driver.Restart()
	b.await("VolumeRecovered")
	b.containerWorks()
}

func TestKubeletIsToldTheConditionWhileRepairsArePaused(t *testing.T) {
	b := newBed(t, driver.Staging)
	reply, err := csi.NewNodeClient(b.driver.Dial()).NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
	require.NoError(t, err)
	var offered []string
	for _, capability := range reply.GetCapabilities() {
		offered = append(offered, capability.GetRpc().GetType().String())
	}
	assert.ElementsMatch(t, []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "VOLUME_CONDITION"}, offered)
	assert.False(t, b.condition().GetAbnormal())

	emergencyStop := pause.Switch{StateDir: b.StateDir}
	require.NoError(t, emergencyStop.Set(true))
	b.await("PauseChanged")
	b.volume.KillDaemon()
	b.await("RepairSkipped")
	assert.True(t, b.condition().GetAbnormal())
	assert.Contains(t, b.condition().GetMessage(), "Disconnected")

	require.NoError(t, emergencyStop.Set(false))
	b.await("VolumeRecovered")
	b.containerWorks()
	node.Eventually(t, "the condition to be normal", func() bool { return !b.condition().GetAbnormal() })
}

func TestStoppingDriverFinishesItsRepair(t *testing.T) {
	b := newBed(t, driver.Staging)
	dead := b.container.Mounts().At("/data")[0].Minor
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, Times: 1})
	b.volume.KillDaemon()
	b.driver.AwaitHeld()
	b.driver.Signal(unix.SIGTERM)
	b.driver.Release()
	assert.Zero(t, b.driver.Wait())
	// The new daemon has ended with the driver, so only the mounts can tell.
	inside := b.container.Mounts().At("/data")[0].Minor
	assert.NotEqual(t, dead, inside)
	assert.Equal(t, b.Mounts().At(b.pod.Target(b.volume))[0].Minor, inside)
}

func TestProbeHangsInAChildAndTheDriverStillEnds(t *testing.T) {
	b := newBed(t, driver.Staging)
	b.volume.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
	b.await("VolumeUnhealthy")
	assert.Contains(t, b.condition().GetMessage(), "Unresponsive")
	var children []string
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", b.driver.PID()))
	require.NoError(t, err)
	for _, list := range lists {
		pids, _ := os.ReadFile(list) // a thread may have ended
		for pid := range strings.FieldsSeq(string(pids)) {
			command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
			children = append(children, string(command))
		}
	}
	assert.Contains(t, children, "csi-medic\x00probe-child\x00")
	b.driver.Signal(unix.SIGTERM)
	assert.Zero(t, b.driver.Wait())
}
