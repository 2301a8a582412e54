package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// pod is the little that is kept of a corev1.Pod. It is never changed.
type pod struct {
	uid, namespace, name string
	created              time.Time
	leaving              bool

	serviceAccount string
	fsGroup        *int64
	// claims has each claim's readOnly, and inline each inline CSI volume, by name.
	claims map[string]bool
	inline map[string]*corev1.CSIVolumeSource

	gated     bool
	condition verdict
	// judged is when the condition was last written.
	judged time.Time
	// started is when the oldest container started. It is zero unless all of them run.
	started time.Time
	// replaceable is true if a controller would make another.
	replaceable, optedOut bool
}

func strip(full *corev1.Pod) *pod {
	owner := metav1.GetControllerOf(full)
	p := &pod{
		uid: string(full.UID), namespace: full.Namespace, name: full.Name, created: full.CreationTimestamp.Time,
		leaving:        full.DeletionTimestamp != nil || full.Status.Phase == corev1.PodSucceeded || full.Status.Phase == corev1.PodFailed,
		serviceAccount: full.Spec.ServiceAccountName,
		claims:         map[string]bool{}, inline: map[string]*corev1.CSIVolumeSource{},
		gated:       slices.Contains(full.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: ConditionType}),
		replaceable: owner != nil && owner.Kind != "Node", // a node owns the mirror of a static pod
		optedOut:    full.Annotations[EvictAnnotation] == "false",
	}
	if security := full.Spec.SecurityContext; security != nil {
		p.fsGroup = security.FSGroup
	}
	for _, volume := range full.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			p.claims[volume.PersistentVolumeClaim.ClaimName] = volume.PersistentVolumeClaim.ReadOnly
		case volume.Ephemeral != nil:
			p.claims[full.Name+"-"+volume.Name] = false
		case volume.CSI != nil:
			p.inline[volume.Name] = volume.CSI
		}
	}
	for _, c := range full.Status.Conditions {
		if c.Type == ConditionType {
			p.condition = verdict{status: c.Status, reason: c.Reason, message: c.Message}
			p.judged = c.LastProbeTime.Time
		}
	}
	p.started = oldestStart(full.Status)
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

// restartedSince reports whether no container is left from that time, if it is known.
func (p *pod) restartedSince(then time.Time) bool { return !then.IsZero() && p.started.After(then) }

func (p *pod) reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.namespace, Name: p.name, UID: types.UID(p.uid)}
}
