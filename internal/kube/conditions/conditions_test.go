package conditions

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func start(t *testing.T, listed ...corev1.Pod) (*kubetest.Server, *Controller) {
	s := kubetest.NewServer(t, listed...)
	cache := s.NewPods()
	c := New(s.Client, cache, s.Emit)
	s.Follow(t, cache)
	kubetest.Run(t, c.Run)
	return s, c
}

func falseFor(reason, message string) pods.Condition {
	return pods.Condition{Status: corev1.ConditionFalse, Reason: reason, Message: message}
}

func TestConditionIsWrittenOnlyForAGateOrAChange(t *testing.T) {
	gated := kubetest.Pod("gated")
	gated.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: pods.ConditionType}}
	s, c := start(t, gated, kubetest.Pod("web", "data"))
	c.Notice(kubetest.Volume("", "web"))
	assert.Contains(t, s.Await(t, 1, "gated/status")[0].Body, `"status":"True"`)

	for range 3 {
		c.Notice(kubetest.Volume(event.Stale, "web"))
	}
	assert.Contains(t, s.Await(t, 1, "web/status")[0].Body, `"status":"False","reason":"Stale"`)
	c.Notice(kubetest.Volume("", "web"))
	assert.Contains(t, s.Await(t, 2, "web/status")[1].Body, `"status":"True"`)
	s.Await(t, 3, "PATCH")
}

func TestConditionFollowsAPodFaultToItsEnd(t *testing.T) {
	s, c := start(t, kubetest.Pod("web", "data"))
	c.Notice(kubetest.Impaired("web", volume.PodFault{Cause: event.OpenFiles}))
	assert.Contains(t, s.Await(t, 1, "web/status")[0].Body, `"status":"False","reason":"StaleBind"`)
	c.Notice(kubetest.Impaired("web", volume.PodFault{Cause: event.OpenFiles, RestartNeeded: true}))
	assert.Contains(t, s.Await(t, 2, "web/status")[1].Body,
		`"status":"False","reason":"PodRestartNeeded","message":"volume pv needs the pod to be restarted (OpenFiles)"`)
	c.Notice(kubetest.Volume("", "web"))
	assert.Contains(t, s.Await(t, 3, "web/status")[2].Body, `"status":"True"`)
}

func TestPodThatCannotBeWrittenHoldsUpNoOther(t *testing.T) {
	s, c := start(t, kubetest.Pod("cursed"), kubetest.Pod("web"))
	s.Refuse("cursed/status", http.StatusInternalServerError)
	c.Notice(kubetest.Volume(event.Stale, "cursed"))
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) == 1 })
	c.Notice(kubetest.Volume(event.Stale, "cursed", "web"))
	s.Await(t, 1, "web/status")
	assert.Empty(t, kubetest.Emitted[event.WatchRestored](s))

	s.Refuse("cursed/status", 0)
	s.Await(t, 1, "cursed/status")
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchRestored](s)) == 1 })
	assert.Len(t, kubetest.Emitted[event.WatchDegraded](s), 1)
}

// An admission policy refuses with this status unless it names another, and whenever its expression fails.
func TestConditionRefusedAsInvalidIsReportedAndRetried(t *testing.T) {
	s, c := start(t, kubetest.Pod("web"))
	s.Refuse("web/status", http.StatusUnprocessableEntity)
	c.Notice(kubetest.Volume(event.Stale, "web"))
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) == 1 })
	s.Refuse("web/status", 0)
	s.Await(t, 1, "web/status")
}

func TestFaultIsTakenBackOnlyOnEvidence(t *testing.T) {
	type findings = map[string]finding
	var (
		well, unprobed = finding{state: working}, finding{state: unknown}
		healthy        = pods.Condition{Status: corev1.ConditionTrue, Reason: reasonHealthy}
		failed         = falseFor("Unresponsive", "")
		failedA        = falseFor("Stale", "volume a is unhealthy")
		failedBoth     = falseFor("Stale", "volume a is unhealthy; volume b is unhealthy")
		restartB       = falseFor(reasonRestartNeeded, "volume b needs the pod to be restarted (OpenFiles)")
		restartBAndA   = falseFor(reasonRestartNeeded, failedA.Message+"; "+restartB.Message)
		staleA         = finding{faulty, failedA.Reason, failedA.Message}
		openB          = finding{faulty, restartB.Reason, restartB.Message}
		released       = falseFor(reasonRestartNeeded, "the pod's containers hold a dead mount; replace the pod")
	)
	for name, c := range map[string]struct {
		had  pods.Condition
		now  findings
		want pods.Condition
	}{
		"all are well":                         {failed, findings{"a": well, "b": well}, healthy},
		"one is not yet checked":               {failed, findings{"a": well}, failed},
		"one may be a teardown":                {failed, findings{"a": well, "b": {state: uncertain}}, failed},
		"the named one is unheard":             {falseFor("Stale", "volume c is unhealthy"), findings{"a": well, "b": well}, falseFor("Stale", "volume c is unhealthy")},
		"the named one is unknown":             {failedA, findings{"a": unprobed, "b": well}, failedA},
		"another one is unknown":               {failedA, findings{"a": well, "b": unprobed}, healthy},
		"the second that failed is unknown":    {failedBoth, findings{"a": well, "b": unprobed}, falseFor("Stale", "volume b is unhealthy")},
		"the pod needs a restart":              {pods.Condition{}, findings{"a": well, "b": openB}, restartB},
		"a restart outranks an outage":         {failedA, findings{"a": staleA, "b": openB}, restartBAndA},
		"the restart's volume is unheard":      {restartB, findings{"a": staleA}, restartBAndA},
		"the restart's volume is unknown":      {restartB, findings{"a": well, "b": unprobed}, restartB},
		"its fault has ended":                  {restartB, findings{"a": well, "b": well}, healthy},
		"it has ended beside an unknown one":   {restartBAndA, findings{"a": unprobed, "b": well}, falseFor(reasonUnknown, failedA.Message)},
		"the first release wrote it":           {released, findings{"a": well, "b": well}, released},
		"a passing fault does not replace it":  {released, findings{"a": staleA, "b": openB}, released},
		"it never had a condition":             {pods.Condition{}, findings{"a": well, "b": well}, pods.Condition{}},
		"unknown is no fault of a healthy pod": {healthy, findings{"a": unprobed, "b": well}, healthy},
	} {
		assert.Equal(t, c.want, decide(&pods.Pod{Condition: c.had}, c.now, func() []string { return []string{"a", "b"} }), name)
	}
}

func TestOnlyAFaultAtThePodsOwnMountCounts(t *testing.T) {
	unprobed, tornDown := kubetest.Volume("", "web"), kubetest.Volume("", "web")
	unprobed.Mounts[0].Unknown, tornDown.Mounts[0].Reason = true, event.NotMounted
	for want, v := range map[state]volume.Volume{
		working: kubetest.FaultyAtStaging("web"), unknown: unprobed, uncertain: tornDown, faulty: kubetest.Volume(event.Slow, "web"),
	} {
		_, c := start(t)
		c.Notice(v)
		findings := c.findingsOf("web")
		assert.Len(t, findings, 1)
		assert.Equal(t, want, findings["pv"].state)
	}
}

func TestVolumeThatTheInventoryMayNeverHoldIsNotWaitedFor(t *testing.T) {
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
	assert.Equal(t, []string{"mounted"}, mountedNames(table, "web"))
}

func TestFirstReleasesConditionStandsUntilAllContainersRestart(t *testing.T) {
	now := time.Now()
	before, after := now.Add(-time.Minute), now.Add(time.Minute)
	for want, full := range map[corev1.ConditionStatus]corev1.Pod{
		corev1.ConditionFalse: kubetest.StartedAt(kubetest.Pod("web"), after, before),
		corev1.ConditionTrue:  kubetest.StartedAt(kubetest.Pod("web"), after, after),
	} {
		full.Status.Conditions = []corev1.PodCondition{
			{Type: pods.ConditionType, Status: corev1.ConditionFalse, Reason: reasonRestartNeeded, LastProbeTime: metav1.NewTime(now)},
		}
		s := kubetest.NewServer(t, full)
		assert.Equal(t, want, decide(s.Follow(t, s.NewPods()).Get("web"), nil, func() []string { return nil }).Status)
	}
}
