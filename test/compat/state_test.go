package compat

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// crash is a point in a repair at which the released binary was killed.
type crash struct {
	mode driver.Mode
	// interrupt takes a working pod to that point. It runs only when recording.
	interrupt func(*workload, *node.Monitor)
	// server is where the volume must be mounted from afterwards.
	server string
	// fault is what had happened to the volume.
	fault func(*workload)
}

// Each has a directory under testdata/state, with the files that the release
// wrote and the mounts that it left. Today's binary finds a node in that state,
// where kubelet's calls went past it: only the files say how to repair it.
func TestRepairThatTheReleaseBeganIsFinished(t *testing.T) {
	for name, crash := range map[string]crash{
		"before-stage":     {driver.Staging, killAtCall(driver.Stage), "original", (*workload).killDaemon},
		"before-publish":   {driver.Direct, killAtCall(driver.Publish), "original", (*workload).killDaemon},
		"before-unpublish": {driver.Direct, killAtCall(driver.Unpublish, driver.Fault{Kind: driver.FromMemory}), "original", (*workload).killDaemon},
		"after-failover":   {driver.Direct, killAfterFailover, "standby", (*workload).killDaemon},
		"in-swap":          {driver.Direct, killInSwap, "original", (*workload).killAndRemount},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkload(t, crash.mode)
			if *record {
				crash.record(w, fixtureOf(name))
				return
			}
			w.startPod()
			inside := w.container.Mounts().Shape()
			w.dropNestedMount()
			crash.fault(w)
			host := w.Mounts().Shape()
			fixtureOf(name).restore(w)
			calls := len(w.driver.Calls(driver.Publish))

			m := w.startMonitor("--call-timeout=2s") // which bounds the wait for a call that was lost
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				for path, want := range map[string]string{"/data/file": "root", "/sub/file": "sub", "/data/cache/file": "cache"} {
					got, err := w.container.Read(path)
					assert.NoError(t, err)
					assert.Equal(t, want, got)
				}
			}, node.WaitLimit, 10*time.Millisecond)
			node.Await[event.VolumeRecovered](m)
			assert.Equal(t, host, w.Mounts().Shape())
			assert.Equal(t, inside, w.container.Mounts().Shape())

			// The requests still serve, also where the repair needed none.
			w.volume.KillDaemon()
			node.Await[event.VolumeRecovered](m)
			publishes := w.driver.Calls(driver.Publish)[calls:]
			require.NotEmpty(t, publishes)
			for _, call := range publishes {
				var req csi.NodePublishVolumeRequest
				require.NoError(t, call.Decode(&req))
				assert.Equal(t, crash.server, req.GetVolumeContext()[driver.KeyServer])
				assert.Equal(t, w.volume.PublishSecrets, req.GetSecrets())
			}
			assert.Empty(t, node.All[event.StateFailed](m))
		})
	}
}
