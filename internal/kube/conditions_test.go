package kube

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestConditionIsWrittenOnlyForAGateOrAChange(t *testing.T) {
	gated := podWith("gated")
	gated.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: ConditionType}}
	s := newServer(t, gated, podWith("web", "data"))
	pods := s.newPods()
	conditions := NewConditions(pods, s.emit)
	conditions.Notice(volumeOf("", "web"))
	s.follow(t, pods)
	run(t, conditions.Run)
	assert.Contains(t, s.await(t, 1, "gated/status")[0].body, `"status":"True"`)

	for range 3 {
		conditions.Notice(volumeOf(event.Stale, "web"))
	}
	assert.Contains(t, s.await(t, 1, "web/status")[0].body, `"status":"False","reason":"Stale"`)
	conditions.Notice(volumeOf("", "web"))
	assert.Contains(t, s.await(t, 2, "web/status")[1].body, `"status":"True"`)
	s.await(t, 3, "PATCH")
}

func TestFaultIsTakenBackOnlyOnEvidence(t *testing.T) {
	failed := verdict{corev1.ConditionFalse, string(event.Unresponsive), ""}
	both := map[string]finding{"a": {}, "b": {}}
	for name, c := range map[string]struct {
		had  verdict
		now  standing
		want corev1.ConditionStatus
	}{
		"all are well":             {failed, standing{findings: both}, corev1.ConditionTrue},
		"one is not yet checked":   {failed, standing{findings: map[string]finding{"a": {}}}, corev1.ConditionFalse},
		"one is in doubt":          {failed, standing{findings: map[string]finding{"a": {}, "b": {doubtful: true}}}, corev1.ConditionFalse},
		"the named one is unheard": {verdict{corev1.ConditionFalse, "Stale", "volume c is unhealthy"}, standing{findings: both}, corev1.ConditionFalse},
		"the pod is stranded":      {verdict{}, standing{findings: both, stranded: time.Now()}, corev1.ConditionFalse},
		"it was before a restart":  {verdict{corev1.ConditionFalse, reasonRestartNeeded, ""}, standing{findings: both}, corev1.ConditionFalse},
		"it never had a condition": {verdict{}, standing{findings: both}, ""},
	} {
		assert.Equal(t, c.want, c.now.judge(&pod{condition: c.had}, func() []string { return []string{"a", "b"} }).status, name)
	}
}

func TestFaultOfTheStagingPathAloneLeavesPodsReady(t *testing.T) {
	conditions := NewConditions(newServer(t).newPods(), nil)
	conditions.Notice(faultyAtStaging("web"))
	assert.Equal(t, map[string]finding{"pv": {}}, conditions.standingOf("web").findings)
}

func TestVolumeThatTheInventoryNeverHoldsIsNotWaitedFor(t *testing.T) {
	const whole = `{"driverName":"driver","volumeHandle":"handle"}`
	kubeletDir := t.TempDir()
	var table mount.Table
	for name, data := range map[string]string{"mounted": whole, "unmounted": whole, "cut": whole[:9]} {
		dir := filepath.Join(kubeletDir, "pods/web/volumes/kubernetes.io~csi", name)
		require.NoError(t, os.MkdirAll(dir, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "vol_data.json"), []byte(data), 0o600))
		if name != "unmounted" {
			table = append(table, mount.Entry{Path: filepath.Join(dir, "mount")})
		}
	}
	assert.Equal(t, []string{"mounted"}, volumeNames(table, "web"))
}

// startedAt gives a pod one running container for each time.
func startedAt(p corev1.Pod, times ...time.Time) corev1.Pod {
	for _, at := range times {
		running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(at)}
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{State: corev1.ContainerState{Running: running}})
	}
	return p
}

func TestPodIsStrandedUntilAllItsContainersRestart(t *testing.T) {
	now := time.Now()
	before, after := now.Add(-time.Minute), now.Add(time.Minute)
	for want, full := range map[corev1.ConditionStatus]corev1.Pod{
		corev1.ConditionFalse: startedAt(podWith("web"), after, before),
		corev1.ConditionTrue:  startedAt(podWith("web"), after, after),
	} {
		full.Status.Conditions = []corev1.PodCondition{
			{Type: ConditionType, Status: corev1.ConditionFalse, Reason: reasonRestartNeeded, LastProbeTime: metav1.NewTime(now)},
		}
		for _, s := range []standing{{stranded: now}, {}} { // the second is after a restart of the monitor
			assert.Equal(t, want, s.judge(strip(&full), func() []string { return nil }).status)
		}
	}
}
