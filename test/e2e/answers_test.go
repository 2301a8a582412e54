package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// These ask the monitor what it says of a pod or a volume.

// ofPod matches the events that name the pod.
func ofPod(pod *node.Pod) node.Match {
	return func(e event.Event) bool {
		about, ok := e.(event.OfVolume)
		return ok && slices.Contains(about.Subject().Pods, pod.UID)
	}
}

// restartNeeded waits for the pod's first PodRestartNeeded with this cause.
func (b *bed) restartNeeded(pod *node.Pod, cause event.Cause) event.PodRestartNeeded {
	b.t.Helper()
	needed := node.AwaitCount[event.PodRestartNeeded](b.monitor, 1, ofPod(pod),
		node.Where(func(e event.PodRestartNeeded) bool { return e.Cause == cause }))[0]
	require.Equal(b.t, []string{pod.UID}, needed.Pods)
	return needed
}

// awaitAbnormal waits until both of kubelet's health calls give this answer for the pod's path.
func (b *bed) awaitAbnormal(v *node.Volume, pod *node.Pod, want bool) {
	b.t.Helper()
	conn := b.driver.Dial()
	node.Eventually(b.t, "kubelet's answer to change", func() bool {
		return b.stats(csi.NewNodeClient(conn), v, pod).GetVolumeCondition().GetAbnormal() == want
	})
	require.Equal(b.t, want, len(b.health(v, pod)) > 0)
}

// status returns the volume as "csi-medic status" shows it, or the zero value.
func (b *bed) status(v *node.Volume) report.VolumeStatus {
	b.t.Helper()
	for _, shown := range b.statuses() {
		if shown.Handle == v.Handle {
			return shown
		}
	}
	return report.VolumeStatus{}
}

func (b *bed) statuses() (volumes []report.VolumeStatus) {
	b.t.Helper()
	out, err := b.Command("status", "-o", "json").Output()
	var reply struct{ Monitors []report.Status }
	require.NoError(b.t, json.Unmarshal(out, &reply), "status ended with %v", err)
	for _, monitor := range reply.Monitors {
		volumes = append(volumes, monitor.Volumes...)
	}
	return volumes
}

// pause stops repairs until the function that it returns is called.
func (b *bed) pause() (resume func()) {
	b.t.Helper()
	require.NoError(b.t, b.Command("pause").Run())
	node.AwaitCount[event.PauseChanged](b.monitor, 1)
	return func() { require.NoError(b.t, b.Command("resume").Run()) }
}

// awaitCheckpoint waits until the monitor has stored a container's mount at or below /data.
func (b *bed) awaitCheckpoint() {
	b.t.Helper()
	node.Eventually(b.t, "a checkpoint of the containers", func() bool {
		return slices.ContainsFunc(b.stateFiles("containers"), func(file string) bool {
			text, _ := os.ReadFile(file)
			return strings.Contains(string(text), `"path":"/data`)
		})
	})
}

// pollEvery is how often a test looks at what it waits for.
const pollEvery = 5 * time.Millisecond
