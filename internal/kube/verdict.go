package kube

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// ConditionType is the pod condition, which a pod may list as a readiness gate.
const ConditionType corev1.PodConditionType = "csi-medic/VolumesHealthy"

// The condition's reasons, beside those of a fault.
const (
	reasonHealthy       = "VolumesHealthy"
	reasonRestartNeeded = "PodRestartNeeded"
)

// faultMessage is read back too, since it alone names the volume after a restart of the monitor.
const faultMessage = "volume %s is unhealthy"

// verdict is the value of the pod condition. Its zero value stands for none.
type verdict struct {
	status          corev1.ConditionStatus
	reason, message string
}

// finding is what the last check of a volume says about one pod's mount.
type finding struct {
	// fault is empty if there is none.
	fault event.Reason
	// doubtful is true for a fault that may yet prove to be a teardown.
	doubtful bool
}

// standing is all that is known of a pod's volumes.
type standing struct {
	// findings is by kubelet's name for the volume.
	findings map[string]finding
	// stranded is when the pod's containers were last found to keep a mount that has been replaced on the host.
	stranded time.Time
}

// needsRestart goes by the condition for what an earlier run of the monitor found.
func (s standing) needsRestart(p *pod) bool {
	if !s.stranded.IsZero() {
		return !p.restartedSince(s.stranded)
	}
	return p.condition.reason == reasonRestartNeeded && !p.restartedSince(p.judged)
}

// judge returns the condition that the pod should have. It asks for the names of
// the pod's volumes only before it takes a fault back.
func (s standing) judge(p *pod, names func() []string) verdict {
	if s.needsRestart(p) {
		return verdict{corev1.ConditionFalse, reasonRestartNeeded, "the pod's containers hold a dead mount; replace the pod"}
	}
	for _, name := range slices.Sorted(maps.Keys(s.findings)) {
		if fault := s.findings[name].fault; fault != "" {
			return verdict{corev1.ConditionFalse, string(fault), fmt.Sprintf(faultMessage, name)}
		}
	}
	healthy := verdict{status: corev1.ConditionTrue, reason: reasonHealthy}
	switch {
	case p.condition == verdict{} && p.gated:
		return healthy
	case p.condition == verdict{} || p.condition.status == corev1.ConditionTrue:
		return p.condition
	}
	// After a restart of the monitor, the volume that hangs is the last to be heard of.
	awaited := slices.AppendSeq(names(), maps.Keys(s.findings))
	var named string
	if _, err := fmt.Sscanf(p.condition.message, faultMessage, &named); err == nil {
		awaited = append(awaited, named)
	}
	for _, name := range awaited {
		if found, checked := s.findings[name]; !checked || found.doubtful {
			return p.condition
		}
	}
	return healthy
}

// strands reports whether a pod stays broken although its volume's outage closes.
func strands(e event.PodRestartNeeded) bool {
	return e.Cause == event.ContainersHidden || e.Cause == event.Sandboxed
}
