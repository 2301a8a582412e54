package monitor

import (
	"encoding/json"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// breakOpenFile has the volume repaired under a pod that holds a file.
func (b monitorBed) breakOpenFile(t *testing.T, flags ...string) *node.Monitor {
	require.NoError(t, b.container.Open("/data/file"))
	m := b.start(t, flags...)
	b.volume.KillDaemon()
	assert.Empty(t, node.Await[event.VolumeRecovered](m).Pods)
	return m
}

// closeFile lets go of the file. Close frees the descriptor, although the dead mount cannot flush it.
func (b monitorBed) closeFile(t *testing.T) {
	require.ErrorIs(t, b.container.Close("/data/file"), syscall.ENOTCONN)
}

func (b monitorBed) awaitReason(t *testing.T, reason string) {
	t.Helper()
	node.Eventually(t, "the condition's reason "+reason, func() bool { return b.Condition("web").Reason == reason })
}

// posted returns the Events of one kind of object.
func (b monitorBed) posted(t *testing.T, kind string) (reasons []string) {
	for _, call := range b.Answered("/events") {
		var e corev1.Event
		require.NoError(t, json.Unmarshal([]byte(call.Body), &e))
		if e.InvolvedObject.Kind == kind {
			reasons = append(reasons, e.Reason)
		}
	}
	return reasons
}

func (b monitorBed) requireNoAllClear(t *testing.T) {
	t.Helper()
	for _, call := range b.Answered("web/status") {
		require.Contains(t, call.Body, `"status":"False"`)
	}
}

func TestOpenFileIsFollowedThroughConditionAndEventsToItsEnd(t *testing.T) {
	b := newMonitorBed(t)
	b.breakOpenFile(t, "--reopen-grace=100ms")
	b.awaitReason(t, "PodRestartNeeded")
	assert.Contains(t, b.Condition("web").Message, "OpenFiles")
	b.requireNoAllClear(t)

	b.closeFile(t)
	b.awaitReason(t, "VolumesHealthy")
	for _, kind := range []string{"Pod", "PersistentVolumeClaim"} {
		kubetest.Eventually(t, func() bool { return slices.Contains(b.posted(t, kind), "PodRecovered") })
		assert.Equal(t, []string{"VolumeUnhealthy", "WritesMayBeLost", "PodRestartNeeded", "PodRecovered"}, b.posted(t, kind))
	}
	assert.Empty(t, b.Answered("/eviction"))
}

func TestPodWithinItsGraceIsNeitherClearedNorEvicted(t *testing.T) {
	b := newMonitorBed(t)
	m := b.breakOpenFile(t, "--reopen-grace=1h", "--evict")
	node.Eventually(t, "the condition to name the cause", func() bool {
		c := b.Condition("web")
		return c.Reason == "StaleBind" && c.Message == "volume "+b.volume.Name+" is not yet usable by this pod (OpenFiles)"
	})
	b.requireNoAllClear(t)

	b.closeFile(t)
	b.awaitReason(t, "VolumesHealthy")
	assert.Empty(t, node.All[event.PodRestartNeeded](m))
	assert.Empty(t, b.Answered("/eviction"))
}

func TestConditionEndsWithAFaultThatEndedWhileNoMonitorRan(t *testing.T) {
	b := newMonitorBed(t)
	m := b.breakOpenFile(t, "--reopen-grace=100ms")
	b.awaitReason(t, "PodRestartNeeded")
	m.Stop()
	b.closeFile(t)
	b.start(t)
	b.awaitReason(t, "VolumesHealthy")
}

func TestPodWithAnOpenFileIsEvictedByALaterMonitor(t *testing.T) {
	b := newMonitorBed(t)
	b.Refuse("eviction", http.StatusTooManyRequests)
	m := b.breakOpenFile(t, "--reopen-grace=100ms", "--evict")
	needed := node.Await[event.PodRestartNeeded](m)
	node.Await[event.RepairSkipped](m, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.EvictionRefused }))
	m.Stop()

	b.Refuse("eviction", 0)
	evicted := node.Await[event.PodEvicted](b.start(t, "--reopen-grace=100ms", "--evict"))
	assert.Equal(t, event.OpenFiles, evicted.Cause)
	assert.Equal(t, needed.Outage, evicted.Outage)
	assert.Equal(t, []string{"shop/web"}, evicted.PodNames)
	b.Await(t, 1, "web/eviction")
	b.requireNoAllClear(t)
}
