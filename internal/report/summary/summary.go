package summary

import (
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Path is where a Node is served, as JSON.
const Path = "/status"

// Node is one monitor's state, with only what is wrong spelt out.
type Node struct {
	Name    string `json:"node"`
	Zone    string `json:"zone,omitempty"`
	Version string `json:"version"`
	// Volumes counts all of them, and Troubled holds those that are not Healthy.
	Volumes  int      `json:"volumes"`
	Troubled []Volume `json:"troubled,omitempty"`

	Paused         bool           `json:"paused,omitempty"`
	ConfigRejected bool           `json:"configRejected,omitempty"`
	Degraded       []event.Source `json:"degraded,omitempty"`
	ProvidersDown  []string       `json:"providersDown,omitempty"`
	// ProvidersMoved have left a socket that nothing serves.
	ProvidersMoved []string `json:"providersMoved,omitempty"`
}

// Condition is a volume.Condition, whose package builds only for Linux.
type Condition string

// The conditions of a volume that is not Healthy.
const (
	Unhealthy Condition = "Unhealthy"
	Impaired  Condition = "Impaired"
	Unknown   Condition = "Unknown"
)

// Volume is a volume that is not Healthy.
type Volume struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`

	Condition Condition    `json:"condition"`
	Since     time.Time    `json:"since,omitzero"`
	Reason    event.Reason `json:"reason,omitempty"`
	// Cause is why it has not been repaired.
	Cause    event.Cause `json:"cause,omitempty"`
	Attempts int         `json:"attempts,omitempty"`
	Stalled  bool        `json:"stalled,omitempty"`
	// Pods holds those that it fails or, if it is Unknown, may fail.
	Pods []Pod `json:"pods,omitempty"`
}

// User is a pod's use of a volume. Without the API server, only UID and PersistentVolume are known.
type User struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Claim and PersistentVolume are empty for an inline volume.
	Claim            string `json:"claim,omitempty"`
	PersistentVolume string `json:"persistentVolume,omitempty"`
}

// Pod is a pod that a volume fails.
type Pod struct {
	User
	// InOutage is true if the volume's open outage fails this pod.
	InOutage bool `json:"inOutage,omitempty"`
	// Fault is set if no remount will help this pod.
	Fault         event.Cause `json:"fault,omitempty"`
	Since         time.Time   `json:"since,omitzero"`
	RestartNeeded bool        `json:"restartNeeded,omitempty"`
}
