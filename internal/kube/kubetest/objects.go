package kubetest

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Pod returns a controller's pod in the namespace "shop". Its UID is its name.
func Pod(name string, claims ...string) corev1.Pod {
	p := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
	}}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return p
}

// PutVolume serves the PersistentVolume "pv", bound to the claim "data", after these changes.
func (s *Server) PutVolume(changes ...func(*corev1.PersistentVolumeSpec)) {
	spec := corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "claim-uid"}}
	spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "driver", VolumeHandle: "handle"}
	for _, change := range changes {
		change(&spec)
	}
	s.Put("/api/v1/persistentvolumes/pv", &corev1.PersistentVolume{Spec: spec})
}

// StartedAt gives a pod one running container for each time.
func StartedAt(p corev1.Pod, times ...time.Time) corev1.Pod {
	for _, at := range times {
		running := &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(at)}
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{State: corev1.ContainerState{Running: running}})
	}
	return p
}

// Volume returns the volume of PutVolume, as these pods have it mounted. With no reason it is healthy.
func Volume(reason event.Reason, uids ...string) volume.Volume {
	v := volume.Volume{ID: volume.ID{Driver: "driver", Handle: "handle"}, Condition: volume.Healthy}
	if reason != "" {
		v.Condition, v.Reason, v.Outage = volume.Unhealthy, reason, "outage"
	}
	for _, uid := range uids {
		v.Mounts = append(v.Mounts, volume.Mount{Kind: volume.Target, Path: "/" + uid + "/mount", Name: "pv", Pod: volume.Pod{UID: uid}, Health: v.Health})
	}
	return v
}

// FaultyAtStaging returns that volume with a fault at its staging path alone.
func FaultyAtStaging(uid string) volume.Volume {
	v := Volume(event.NotMounted, uid)
	v.Mounts[0].Health = volume.Health{}
	v.Mounts = append([]volume.Mount{{Kind: volume.Staging, Path: "/globalmount", Health: v.Health}}, v.Mounts...)
	return v
}

// Impaired returns that volume after an outage that has left one pod with a fault.
func Impaired(uid string, fault volume.PodFault) volume.Volume {
	v := Volume("", uid)
	v.Condition, v.Mounts[0].Pod.Fault = volume.Impaired, fault
	return v
}
