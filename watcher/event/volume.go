package event

// Volume is the subject of a volume event.
type Volume struct {
	Driver string `json:"driver"`
	Handle string `json:"volume"`
	// Pods holds the UIDs of the pods that the event is about.
	Pods   []string `json:"pods"`
	Reason Reason   `json:"reason"`
	// Outage is the same on every event of one outage, and on no other.
	Outage string `json:"outage"`
	// Server is the address of a network filesystem's server.
	Server string `json:"server,omitempty"`

	// These are set only where the API server is known. Names read "namespace/name".
	Namespaces []string `json:"namespaces,omitempty"`
	PodNames   []string `json:"podNames,omitempty"`
	Claims     []string `json:"claims,omitempty"`
}

// Subject returns the volume that an event is about.
func (v Volume) Subject() Volume { return v }

// OfVolume is an event about a volume.
type OfVolume interface {
	Event
	Subject() Volume
}

// VolumeUnhealthy opens an outage. It comes once, however many pods share the volume.
type VolumeUnhealthy struct {
	Volume
	Error string `json:"error"`
}

// VolumeRecovered closes an outage: the volume works on the host and in each container found.
// Pods leaves out a pod that still cannot use it. A PodRecovered or PodRemoved follows for that one.
type VolumeRecovered struct {
	Volume
	Downtime Duration `json:"downtime"`
	Action   Action   `json:"action"`
	// Containers counts those in which the volume was verified.
	Containers int `json:"containers"`
	// OpenFiles and WorkingDirs count what stays on the old mount in those containers.
	OpenFiles   int `json:"openFiles"`
	WorkingDirs int `json:"workingDirs"`
	// Unexamined holds the target paths whose containers were not looked for, because their pod is not known.
	Unexamined []string `json:"unexamined,omitempty"`
}

// VolumeUnknown says why a volume's health is unknown. It comes once each time that this begins.
type VolumeUnknown struct {
	Volume
	Error string `json:"error"`
}

// WritesMayBeLost says, once in an outage, that a FUSE daemon has died or been replaced, and with
// it any writes that it had acknowledged and not yet uploaded.
type WritesMayBeLost struct {
	Volume
}

// VolumeNotHeld says why applications get errors from a dead FUSE daemon although its
// driver has a hold: the connection cannot be held, or it has been let go. It comes
// once for each cause and filesystem.
type VolumeNotHeld struct {
	Volume
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail"`
}

// VolumeRemoved closes an outage whose volume left the node without recovering.
type VolumeRemoved struct {
	Volume
	Downtime Duration `json:"downtime"`
}

// RepairSkipped says why an unhealthy volume is left alone. It comes once for each cause in an outage.
type RepairSkipped struct {
	Volume
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail"`
}

// RemountFailed says that an attempt failed, and when the next one starts.
type RemountFailed struct {
	Volume
	Attempt int      `json:"attempt"`
	RetryIn Duration `json:"retryIn"`
	Error   string   `json:"error"`
}

// VolumeFailedOver says that the volume is now mounted from another server.
type VolumeFailedOver struct {
	Volume
	// Alternative counts from 1 in the configuration's order. 0 is the original.
	Alternative int    `json:"alternative"`
	Address     string `json:"address,omitempty"`
}

// VolumeSplit says that a volume's pods on this node work on more than one server, as when kubelet
// has mounted a new pod from the original after a failover. It comes once each time that this begins.
type VolumeSplit struct {
	Volume
	Detail string `json:"detail"`
}

// PodRestartNeeded says that the one pod in Pods cannot be repaired in place.
type PodRestartNeeded struct {
	Volume
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail"`
}

// PodRecovered says that the one pod in Pods can use the volume again. It closes a
// PodRestartNeeded, and comes for a pod that a VolumeRecovered left out.
type PodRecovered struct {
	Volume
	Cause Cause `json:"cause"`
}

// PodRemoved closes the same as PodRecovered, for a pod that left without recovering.
type PodRemoved struct {
	Volume
	Cause Cause `json:"cause"`
}

// RecoveryStalled says, once, that an outage has outlasted the limit. Retries go on.
type RecoveryStalled struct {
	Volume
	Downtime Duration `json:"downtime"`
	Cause    Cause    `json:"cause"`
	Detail   string   `json:"detail"`
}

// FilesLeftBehind says that files were written to the node's disk at Path while
// nothing was mounted there. They are kept, hidden under the mount.
type FilesLeftBehind struct {
	Volume
	Path  string `json:"path"`
	Files int    `json:"files"`
}

// PodEvicted says that the one pod in Pods was evicted, as the last resort.
type PodEvicted struct {
	Volume
	Cause Cause `json:"cause"`
}

// Summary implements Event.
func (VolumeUnhealthy) Summary() string { return "Volume is unhealthy" }

// Summary implements Event.
func (VolumeRecovered) Summary() string { return "Volume works again" }

// Summary implements Event.
func (VolumeRemoved) Summary() string { return "Unhealthy volume left the node" }

// Summary implements Event.
func (RepairSkipped) Summary() string { return "Volume is not being repaired" }

// Summary implements Event.
func (RemountFailed) Summary() string { return "Repair failed and will be retried" }

// Summary implements Event.
func (VolumeFailedOver) Summary() string { return "Volume is mounted from another server" }

// Summary implements Event.
func (VolumeSplit) Summary() string { return "Volume's pods are on different servers" }

// Summary implements Event.
func (PodRestartNeeded) Summary() string { return "Pod cannot be repaired in place; restart it" }

// Summary implements Event.
func (RecoveryStalled) Summary() string { return "Volume has not recovered in time" }

// Summary implements Event.
func (FilesLeftBehind) Summary() string { return "Files lie on the node's disk under a mount point" }

// Summary implements Event.
func (PodEvicted) Summary() string { return "Pod evicted" }

// Summary implements Event.
func (VolumeUnknown) Summary() string { return "Volume's health is unknown" }

// Summary implements Event.
func (WritesMayBeLost) Summary() string {
	return "A FUSE daemon died or was replaced; writes that it acknowledged and had not uploaded may be lost"
}

// Summary implements Event.
func (PodRecovered) Summary() string { return "Pod can use the volume again" }

// Summary implements Event.
func (PodRemoved) Summary() string { return "Pod that could not use the volume has left" }

// Summary implements Event.
func (VolumeNotHeld) Summary() string { return "Volume's FUSE connection is not held" }
