package registry

import "github.com/csi-medic/csi-medic/registry/volume"

// VolumeID is volume.ID.
//
// Deprecated: Use package volume.
type VolumeID = volume.ID

// These types have moved.
//
// Deprecated: Use package volume.
type (
	Health        = volume.Health
	Condition     = volume.Condition
	Volume        = volume.Volume
	MountKind     = volume.MountKind
	Mount         = volume.Mount
	PodState      = volume.PodState
	Pod           = volume.Pod
	Names         = volume.Names
	Bind          = volume.Bind
	Container     = volume.Container
	Placement     = volume.Placement
	Origin        = volume.Origin
	Nested        = volume.Nested
	Requests      = volume.Requests
	RequestSource = volume.RequestSource
)

// These constants have moved.
//
// Deprecated: Use package volume.
const (
	Unknown    = volume.Unknown
	Healthy    = volume.Healthy
	Unhealthy  = volume.Unhealthy
	Staging    = volume.Staging
	Target     = volume.Target
	PodUnknown = volume.PodUnknown
	PodRunning = volume.PodRunning
	PodLeaving = volume.PodLeaving
)

// These errors have moved.
//
// Deprecated: Use package volume.
var (
	ErrNoRequest     = volume.ErrNoRequest
	ErrNeedsTokens   = volume.ErrNeedsTokens
	ErrStateUnusable = volume.ErrStateUnusable
)
