package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// AfterRepairAnnotation says what to do with a container that still has files on a replaced mount.
const AfterRepairAnnotation = "csi-medic/after-repair"

// AfterRepair is a pod's AfterRepairAnnotation, and what it takes to follow it. It is zero for a pod with none.
type AfterRepair struct {
	Value       string
	GracePeriod time.Duration
	// Containers holds those that run. The sandbox and ephemeral containers are never among them.
	Containers []Container
}

// Container is a running container.
type Container struct {
	Name string
	// ID is the runtime's, without its scheme.
	ID         string
	StopSignal corev1.Signal
	// AlwaysRestarted is true if kubelet starts it again however it ends.
	AlwaysRestarted bool
}

func afterRepairOf(full *corev1.Pod) AfterRepair {
	value := full.Annotations[AfterRepairAnnotation]
	if value == "" {
		return AfterRepair{}
	}
	seconds := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if given := full.Spec.TerminationGracePeriodSeconds; given != nil {
		const century = 100 * 365 * 24 * 3600 // a larger number could overflow, and so mean no grace at all
		seconds = min(*given, century)
	}
	return AfterRepair{Value: value, GracePeriod: time.Duration(seconds) * time.Second, Containers: slices.Concat(
		running(full.Spec.Containers, full.Status.ContainerStatuses, full.Spec.RestartPolicy),
		// An init container that ends with status 0 counts as done, whatever the pod's policy.
		running(full.Spec.InitContainers, full.Status.InitContainerStatuses, corev1.RestartPolicyNever),
	)}
}

// running takes the policy for containers that have none of their own.
func running(specs []corev1.Container, statuses []corev1.ContainerStatus, policy corev1.RestartPolicy) (found []Container) {
	for _, status := range statuses {
		i := slices.IndexFunc(specs, func(spec corev1.Container) bool { return spec.Name == status.Name })
		_, id, _ := strings.Cut(status.ContainerID, "://")
		if i < 0 || id == "" || status.State.Running == nil {
			continue
		}
		c := Container{Name: status.Name, ID: id, StopSignal: corev1.SIGTERM, AlwaysRestarted: policy == corev1.RestartPolicyAlways}
		if own := specs[i].RestartPolicy; own != nil {
			c.AlwaysRestarted = *own == corev1.ContainerRestartPolicyAlways
		}
		if lifecycle := specs[i].Lifecycle; lifecycle != nil && lifecycle.StopSignal != nil {
			c.StopSignal = *lifecycle.StopSignal
		} else if status.StopSignal != nil {
			c.StopSignal = *status.StopSignal
		}
		found = append(found, c)
	}
	return found
}
