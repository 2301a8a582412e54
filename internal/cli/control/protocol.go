package control

import (
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The calls. Each is a POST of one JSON value, answered with another.
const (
	statusPath = "/v1/status"
	pausePath  = "/v1/pause-changed"
	healPath   = "/v1/heal"
	forgetPath = "/v1/forget"
)

// HealRequest asks for one attempt at a volume.
type HealRequest struct {
	Volume volume.ID `json:"volume"`
	DryRun bool      `json:"dryRun"`
}

// HealReply says how the attempt went. With Steps alone, it went well.
type HealReply struct {
	Steps []string `json:"steps"`
	// Unneeded is true if the volume was not unhealthy.
	Unneeded bool `json:"unneeded,omitempty"`
	// Cause is set if a rule held the repair back. Error is set then too.
	Cause event.Cause `json:"cause,omitempty"`
	Error string      `json:"error,omitempty"`
}

// PauseReply says whether a monitor's repairs are stopped, by the node's switch or by its configuration.
type PauseReply struct {
	Paused bool `json:"paused"`
}
