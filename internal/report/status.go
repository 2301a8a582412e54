package report

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/internal/report/summary"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Status is one monitor's state. Its JSON form is that of "csi-medic status -o json".
type Status struct {
	Identity
	Zone   string `json:"zone,omitempty"`
	Paused bool   `json:"paused"`
	// ConfigError is set while the configuration file is not the one in force.
	ConfigError string                `json:"configError,omitempty"`
	Degraded    []event.WatchDegraded `json:"degraded"`
	Providers   []clients.Status      `json:"providers"`
	OldSockets  []providers.OldSocket `json:"oldSockets,omitempty"`
	Volumes     []VolumeStatus        `json:"volumes"`
	// Events holds the latest, oldest first.
	Events []Recent `json:"events"`
}

// VolumeStatus is a volume's condition, and how its repair stands.
type VolumeStatus struct {
	volume.ID
	// Name is that of the PersistentVolume, or of an inline volume in its pod.
	Name      string           `json:"name,omitempty"`
	Condition volume.Condition `json:"condition"`
	Since     time.Time        `json:"since,omitzero"`
	Reason    event.Reason     `json:"reason,omitempty"`
	Error     string           `json:"error,omitempty"`
	Outage    string           `json:"outage,omitempty"`
	Server    string           `json:"server,omitempty"`
	Pods      []string         `json:"pods"`
	PodNames  []string         `json:"podNames,omitempty"`
	// Users joins each pod to its claim.
	Users []summary.User `json:"users,omitempty"`
	// affected holds the UIDs of the pods that an open outage fails.
	affected []string
	// PodFaults holds the pods that cannot use the volume, for a reason that no remount will end.
	PodFaults []PodFault `json:"podFaults,omitempty"`
	// Hold is set for a FUSE volume whose driver has a hold.
	Hold volume.Hold `json:"hold,omitzero"`

	Attempts  int         `json:"attempts"`
	NextRetry time.Time   `json:"nextRetry,omitzero"`
	Cause     event.Cause `json:"cause,omitempty"`
	Detail    string      `json:"detail,omitempty"`
	Stalled   bool        `json:"stalled,omitempty"`
	// Alternative is the failover alternative in use, counted from 1.
	Alternative int    `json:"alternative,omitempty"`
	Address     string `json:"address,omitempty"`
	// Split says which server has which pods, while there is more than one.
	Split string `json:"split,omitempty"`
}

// PodFault is a pod's fault, with the pod's UID and, if known, its "namespace/name".
type PodFault struct {
	Pod     string `json:"pod"`
	PodName string `json:"podName,omitempty"`
	volume.PodFault
}

// DescribeVolume returns what the inventory alone knows of a volume.
func DescribeVolume(v volume.Volume) VolumeStatus {
	subject := v.Subject(v.Pods())
	status := VolumeStatus{
		ID: v.ID, Condition: cmp.Or(v.Condition, volume.Unknown), Since: v.Since, Reason: v.Reason, Error: v.Error,
		Outage: v.Outage, Server: subject.Server, Pods: subject.Pods, PodNames: subject.PodNames,
	}
	if v.Condition == volume.Unhealthy {
		status.affected = v.AffectedPods()
	}
	for _, m := range v.Mounts {
		status.Name = cmp.Or(status.Name, m.Name)
		user := summary.User{UID: m.Pod.UID, Namespace: m.Pod.Namespace, Name: m.Pod.Name, Claim: m.Pod.Claim, PersistentVolume: persistentVolumeOf(m)}
		if user.UID != "" {
			status.Users = append(status.Users, user)
		}
		if pod := m.Pod; pod.Fault.Faulty() {
			status.PodFaults = append(status.PodFaults, PodFault{pod.UID, path.Join(pod.Namespace, pod.Name), pod.Fault})
		}
	}
	return status
}

func (v VolumeStatus) with(p repair.Progress) VolumeStatus {
	v.Alternative, v.Address, v.Split, v.Hold = p.Alternative, p.Address, p.Split, p.Hold
	if v.Condition == volume.Unhealthy {
		v.Attempts, v.NextRetry, v.Cause, v.Detail = p.Attempts, p.NextAttempt, p.Cause, p.Detail
		v.Stalled = p.Stalled && p.Outage == v.Outage
	}
	return v
}

// Recent is an event, put briefly.
type Recent struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	// Object is the volume's handle or the provider's name, if it is about either.
	Object  string `json:"object,omitempty"`
	Message string `json:"message"`
}

func recentOf(at time.Time, e event.Event) Recent {
	recent := Recent{Time: at, Event: event.Name(e)}
	words := []string{e.Summary()}
	for key, value := range keysOf(e) {
		switch {
		case key == "volume" || key == "provider":
			recent.Object = fmt.Sprint(value)
		case !slices.Contains([]string{"driver", "pods", "outage", "namespaces"}, key):
			words = append(words, fmt.Sprintf("%s=%v", key, value))
		}
	}
	recent.Message = strings.Join(words, " ")
	return recent
}
