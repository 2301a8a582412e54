package e2e

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/healthwire"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (b *bed) stats(client csi.NodeClient, v *node.Volume, pod *node.Pod) *csi.NodeGetVolumeStatsResponse {
	b.t.Helper()
	reply, err := client.NodeGetVolumeStats(b.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.Handle, VolumePath: pod.Target(v)})
	require.NoError(b.t, err)
	require.NotEmpty(b.t, reply.GetUsage())
	return reply
}

// awaitKnown waits until the monitor has probed the volume, with the pod's mount in its inventory.
// The driver must have no stats of its own.
func (b *bed) awaitKnown(v *node.Volume, pod *node.Pod) {
	b.t.Helper()
	client := csi.NewNodeClient(b.driver.Dial())
	node.Eventually(b.t, "the volume is probed", func() bool { return b.stats(client, v, pod).GetUsage()[0].GetTotal() > 0 })
}

func (b *bed) health(v *node.Volume, pod *node.Pod) []healthwire.Entry {
	b.t.Helper()
	entries, err := healthwire.Ask(b.t.Context(), b.driver.Dial(), v.Handle, pod.Target(v))
	require.NoError(b.t, err)
	return entries
}

func TestSanityThroughTheProxy(t *testing.T) {
	for name, config := range map[string]driver.Config{
		"plain":   {},
		"direct":  {Mode: driver.Direct, Stats: true},
		"capable": {Attach: true, Condition: true, MountGroup: true, MultiWriter: true},
	} {
		t.Run(name, func(t *testing.T) {
			sanity := sandbox.NeedProgram(t, "csi-sanity")
			b := newBed(t, config, "--poll-interval=20ms")
			output, err := exec.Command(sanity, "--ginkgo.no-color", "--ginkgo.v", "--csi.endpoint=unix://"+b.driver.ProxySocket,
				"--csi.mountdir="+b.Dir+"/mount", "--csi.stagingdir="+b.Dir+"/staging").CombinedOutput()
			require.NoError(t, err, "%s", output)
			assert.Regexp(t, `[1-9]\d Passed \| 0 Failed`, string(output))
			assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
			assert.Empty(t, b.stateFiles("requests"))
		})
	}
}

func TestProxyAdvertisesStatsAndBothHealthCapabilities(t *testing.T) {
	b := newBed(t, driver.Config{Stats: true})
	client := csi.NewNodeClient(b.driver.Dial())
	check := func() {
		reply, err := client.NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
		require.NoError(t, err)
		var got []int
		for _, c := range reply.GetCapabilities() {
			got = append(got, int(c.GetRpc().GetType()))
		}
		assert.ElementsMatch(t, []int{1, 2, 4, 7}, got)
	}
	check()
	b.driver.Kill()
	check()
}

func TestBothHealthInterfacesTellOfAnOutage(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	b.restart(b.configure("paused: true"))
	v, pod, _ := b.app()
	other := b.NewPod(v)
	b.awaitKnown(v, pod)
	client := csi.NewNodeClient(b.driver.Dial())
	assert.False(t, b.stats(client, v, pod).GetVolumeCondition().GetAbnormal())
	assert.Empty(t, b.health(v, pod))

	require.NoError(t, v.Daemons()[0].Kill())
	node.Await[event.VolumeUnhealthy](b.monitor)
	reply := b.stats(client, v, pod)
	assert.True(t, reply.GetVolumeCondition().GetAbnormal())
	assert.Contains(t, reply.GetVolumeCondition().GetMessage(), "Disconnected")
	assert.Positive(t, reply.GetUsage()[0].GetTotal(), "the last good probe's")
	entries := b.health(v, pod)
	require.Len(t, entries, 1)
	assert.Equal(t, healthwire.Inaccessible, entries[0].Status)
	assert.Equal(t, "Disconnected", entries[0].Reason)
	assert.Empty(t, b.health(v, other), "its daemon lives")

	b.configure("")
	node.Await[event.VolumeRecovered](b.monitor)
	assert.False(t, b.stats(client, v, pod).GetVolumeCondition().GetAbnormal())
	assert.Empty(t, b.health(v, pod))
}

func TestUnknownFieldsPassAndAreRepeated(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v, _, _ := b.app()
	var publish csi.NodePublishVolumeRequest
	require.NoError(t, b.driver.Calls(driver.Publish)[0].Decode(&publish))
	unknown := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "from a later spec")
	publish.ProtoReflect().SetUnknown(unknown)
	_, err := csi.NewNodeClient(b.driver.Dial()).NodePublishVolume(t.Context(), &publish)
	require.NoError(t, err)

	b.restart()
	b.killAndRecover(v)
	calls := b.driver.Calls(driver.Publish)
	require.Len(t, calls, 3)
	assert.Contains(t, string(calls[1].Request), string(unknown))
	assert.Contains(t, string(calls[2].Request), string(unknown))
}

func TestStatsOfAHungMountCostNoThreads(t *testing.T) {
	b := newBed(t, driver.Config{Stats: true}, "--poll-interval=20ms", "--probe-timeout=1s")
	v, pod, _ := b.app()
	client := csi.NewNodeClient(b.driver.Dial())
	hangAll(t, v)
	for range 3 { // before the hang is known, the driver is asked, but only once
		b.stats(client, v, pod)
	}
	node.Await[event.VolumeUnhealthy](b.monitor)
	threads := b.monitor.Threads()
	for range 1000 {
		require.True(t, b.stats(client, v, pod).GetVolumeCondition().GetAbnormal())
	}
	// Go's scheduler may add a few for itself.
	assert.LessOrEqual(t, b.monitor.Threads(), threads+runtime.NumCPU()+2)
	assert.LessOrEqual(t, len(b.driver.Calls(driver.VolumeStats)), 1)
	assert.LessOrEqual(t, v.Stats().Hanging, 2, "one probe, and the driver's one call")
}

func TestProxyWaitsForADriverThatStartsLater(t *testing.T) {
	b := newBed(t, driver.Config{})
	b.monitor.Stop()
	b.driver.Kill()
	b.start()
	answered := make(chan error)
	client := csi.NewIdentityClient(b.driver.Dial())
	go func() {
		_, err := client.GetPluginInfo(t.Context(), &csi.GetPluginInfoRequest{})
		answered <- err
	}()
	b.driver.Restart()
	require.NoError(t, <-answered)
	v, _, _ := b.app()
	b.killAndRecover(v)
}

func TestProxyLeavesOtherDriversVolumesAlone(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	foreign := b.StartDriver(driver.Config{Name: "other.example"}).NewVolume(node.VolumeSpec{})
	b.NewPod(foreign)
	b.awaitTicks(3)
	assert.Zero(t, foreign.Stats().Ops[filesystem.Statfs])
}
