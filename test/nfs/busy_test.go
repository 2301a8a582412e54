//go:build nfs

package nfs

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// kubeletPause is kubelet's first wait after a failure.
const kubeletPause = 500 * time.Millisecond

// awaitCall waits until the driver is at work on a path.
func (b *bed) awaitCall(path string) {
	node.Eventually(b.t, "a call for "+path, func() bool {
		return slices.ContainsFunc(b.driver.Calls(), func(c driver.Call) bool { return c.Path == path && c.State == driver.Running })
	})
}

func TestPodsThatComeAndGoDoNotHoldUpAFailover(t *testing.T) {
	b := newBed(t)
	b.start(failover(false, os.Getenv("NFS_A")))
	staying := b.app(b.server.ip())
	v := staying.volume
	leaving, patient, hasty := b.NewPod(v), b.NewPod(), b.NewPod()
	b.driver.Inject(driver.Fault{Kind: driver.CheckFirst})
	b.server.blackhole()

	// One call outlasts the failover. Kubelet gives the others up, and tries them again and again.
	unanswered := b.Retry(kubeletPause, func() error { return patient.TryPublish(v, node.Claim{}) })
	b.awaitCall(patient.Target(v))
	b.driver.SetCallTimeout(4 * time.Second)
	teardown := b.Retry(kubeletPause, leaving.TryDelete)
	publish := b.Retry(kubeletPause, func() error { return hasty.TryPublish(v, node.Claim{}) })

	assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.Zero(t, unanswered.Failures())
	assert.False(t, unanswered.Succeeded() || teardown.Succeeded())
	assert.Positive(t, teardown.Failures())
	assert.Empty(t, node.All[event.RemountFailed](b.monitor))
	require.NoError(t, staying.Write("/data/after", "text"))

	publish.Await()
	assert.Positive(t, publish.Failures())
	assert.Equal(t, os.Getenv("NFS_A"), b.serverAt(workload{volume: v, pod: hasty}), "kubelet's next try got the server in use")

	// The call that was sent before the failover mounts from the original when that returns.
	b.server.restore()
	teardown.Await()
	unanswered.Await()
	assert.Contains(t, node.Await[event.VolumeSplit](b.monitor).Detail, "the original server serves")
	assert.Equal(t, b.server.ip(), b.serverAt(workload{volume: v, pod: patient}))
	assert.Equal(t, os.Getenv("NFS_A"), b.serverAt(staying))
	staying.reads(t, "first")
}

func TestExportThatIsMissingForAMomentMovesNoVolume(t *testing.T) {
	b := newBed(t)
	b.start(failover(false, os.Getenv("NFS_A")), "--hang-grace=1h")
	a := b.app(b.server.ip())
	require.NoError(t, os.RemoveAll(a.export))
	node.AwaitCount[event.RemountFailed](b.monitor, 2)
	a.recreateExport(t, "restored")
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](b.monitor).Action)
	a.reads(t, "restored")
	for _, call := range b.driver.Calls(driver.Publish) {
		assert.NotContains(t, string(call.Request), os.Getenv("NFS_A"))
	}
}
