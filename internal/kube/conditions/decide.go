package conditions

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
)

// The condition's reasons, beside those of a volume's fault.
const (
	reasonHealthy       = "VolumesHealthy"
	reasonRestartNeeded = "PodRestartNeeded"
	reasonUnknown       = "VolumeUnknown"
)

// The message has a clause, "volume NAME ...", for each volume that fails the pod.
// It is read back, since it alone names them after a restart of the monitor.
const (
	clauseSeparator = "; "
	restartWords    = "needs the pod to be restarted"
)

// decide returns the condition that the pod should have. The findings are by kubelet's
// name for the volume. It asks which volumes are mounted only before it takes a fault back.
func decide(p *pods.Pod, findings map[string]finding, mounted func() []string) pods.Condition {
	written := faultsIn(p.Condition)
	// The first release named no volume with this reason, and stored no fault. Only new containers end it.
	if p.Condition.Reason == reasonRestartNeeded && len(written) == 0 && !p.RestartedSince(p.ConditionWritten) {
		return p.Condition
	}
	faults := written
	for name, found := range findings {
		switch found.state {
		case faulty:
			faults[name] = found
		case working: // nothing else takes a fault back
			delete(faults, name)
		}
	}
	if len(faults) > 0 {
		return failing(faults)
	}
	healthy := pods.Condition{Status: corev1.ConditionTrue, Reason: reasonHealthy}
	switch {
	case p.Condition == pods.Condition{} && p.Gated:
		return healthy
	case p.Condition == pods.Condition{} || p.Condition.Status == corev1.ConditionTrue:
		return p.Condition
	}
	// After a restart of the monitor, the volume that hangs is the last to be heard of.
	for _, name := range slices.AppendSeq(mounted(), maps.Keys(findings)) {
		if state := findings[name].state; state == unchecked || state == uncertain {
			return p.Condition
		}
	}
	return healthy
}

// failing takes its reason from the first fault, unless one needs a restart.
func failing(faults map[string]finding) pods.Condition {
	var reason string
	var clauses []string
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		if reason == "" || faults[name].reason == reasonRestartNeeded {
			reason = faults[name].reason
		}
		clauses = append(clauses, faults[name].clause)
	}
	return pods.Condition{Status: corev1.ConditionFalse, Reason: reason, Message: strings.Join(clauses, clauseSeparator)}
}

// faultsIn reads back what failing wrote.
func faultsIn(c pods.Condition) map[string]finding {
	faults := map[string]finding{}
	for clause := range strings.SplitSeq(c.Message, clauseSeparator) {
		rest, ok := strings.CutPrefix(clause, "volume ")
		if !ok || c.Status != corev1.ConditionFalse {
			continue
		}
		name, words, _ := strings.Cut(rest, " ")
		reason := c.Reason
		if strings.HasPrefix(words, restartWords) {
			reason = reasonRestartNeeded
		} else if reason == reasonRestartNeeded { // that is another volume's, and this one's was not written
			reason = reasonUnknown
		}
		faults[name] = finding{faulty, reason, clause}
	}
	return faults
}
