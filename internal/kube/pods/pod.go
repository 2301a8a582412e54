package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// ConditionType is the pod condition, which a pod may list as a readiness gate.
	ConditionType corev1.PodConditionType = "csi-medic/VolumesHealthy"
	// EvictAnnotation keeps a pod from being evicted, if its value is "false".
	EvictAnnotation = "csi-medic/evict"
)

// Condition is the value of the pod condition. Its zero value stands for none.
type Condition struct {
	Status          corev1.ConditionStatus
	Reason, Message string
}

// Pod is the little that is kept of a corev1.Pod. It is shared: do not change it.
type Pod struct {
	UID, Namespace, Name string
	Created              time.Time
	// Leaving is true if the pod is being deleted, or has finished.
	Leaving bool

	ServiceAccount string
	FSGroup        *int64
	// Claims has each claim's readOnly, and Inline each inline CSI volume, by name.
	Claims map[string]bool
	Inline map[string]*corev1.CSIVolumeSource

	// Gated is true if the pod lists the condition as a readiness gate.
	Gated            bool
	Condition        Condition
	ConditionWritten time.Time
	// Started is when the oldest container started. It is zero unless all of them run.
	Started time.Time
	// Replaceable is true if a controller would make another, and OptedOut if it has the EvictAnnotation.
	Replaceable, OptedOut bool
	AfterRepair           AfterRepair
}

func strip(full *corev1.Pod) *Pod {
	owner := metav1.GetControllerOf(full)
	p := &Pod{
		UID: string(full.UID), Namespace: full.Namespace, Name: full.Name, Created: full.CreationTimestamp.Time,
		Leaving:        full.DeletionTimestamp != nil || full.Status.Phase == corev1.PodSucceeded || full.Status.Phase == corev1.PodFailed,
		ServiceAccount: full.Spec.ServiceAccountName,
		Claims:         map[string]bool{}, Inline: map[string]*corev1.CSIVolumeSource{},
		Gated:       slices.Contains(full.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: ConditionType}),
		Replaceable: owner != nil && owner.Kind != "Node", // a node owns the mirror of a static pod
		OptedOut:    full.Annotations[EvictAnnotation] == "false",
		AfterRepair: afterRepairOf(full),
	}
	if security := full.Spec.SecurityContext; security != nil {
		p.FSGroup = security.FSGroup
	}
	for _, volume := range full.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			p.Claims[volume.PersistentVolumeClaim.ClaimName] = volume.PersistentVolumeClaim.ReadOnly
		case volume.Ephemeral != nil:
			p.Claims[full.Name+"-"+volume.Name] = false
		case volume.CSI != nil:
			p.Inline[volume.Name] = volume.CSI
		}
	}
	for _, c := range full.Status.Conditions {
		if c.Type == ConditionType {
			p.Condition = Condition{Status: c.Status, Reason: c.Reason, Message: c.Message}
			p.ConditionWritten = c.LastProbeTime.Time
		}
	}
	p.Started = oldestStart(full.Status)
	return p
}

func oldestStart(status corev1.PodStatus) (oldest time.Time) {
	// An init container that has ended holds no mount. One that runs is a sidecar.
	sidecars := slices.DeleteFunc(slices.Clone(status.InitContainerStatuses), func(c corev1.ContainerStatus) bool { return c.State.Running == nil })
	for i, c := range slices.Concat(status.ContainerStatuses, sidecars) {
		if c.State.Running == nil {
			return time.Time{}
		}
		if at := c.State.Running.StartedAt.Time; i == 0 || at.Before(oldest) {
			oldest = at
		}
	}
	return oldest
}

// RestartedSince reports whether no container is left from that time, if it is known.
func (p *Pod) RestartedSince(then time.Time) bool { return !then.IsZero() && p.Started.After(then) }

// Reference names the pod in an Event.
func (p *Pod) Reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: types.UID(p.UID)}
}
