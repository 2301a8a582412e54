package registry

import (
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
)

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

// Clients is clients.Cache.
//
// Deprecated: Use package clients.
type Clients = clients.Cache

// Client is clients.Conn.
//
// Deprecated: Use package clients.
type Client = clients.Conn

// ClientOptions is clients.Options.
//
// Deprecated: Use package clients.
type ClientOptions = clients.Options

// ClientStatus is clients.Status.
//
// Deprecated: Use package clients.
type ClientStatus = clients.Status

// These errors have moved.
//
// Deprecated: Use package clients.
var (
	ErrInvalidName = clients.ErrInvalidName
	ErrNoAnswer    = clients.ErrNoAnswer
	ErrClosed      = clients.ErrClosed
)

// NewProviders calls clients.NewProviders.
//
// Deprecated: Use package clients.
func NewProviders(opts clients.Options) *clients.Cache { return clients.NewProviders(opts) }

// NewDrivers calls clients.NewDrivers.
//
// Deprecated: Use package clients.
func NewDrivers(opts clients.Options) *clients.Cache { return clients.NewDrivers(opts) }

// NewDriver calls clients.NewDriver.
//
// Deprecated: Use package clients.
func NewDriver(endpoint string, opts clients.Options) *clients.Cache {
	return clients.NewDriver(endpoint, opts)
}

// ProviderOf calls clients.ProviderOf.
//
// Deprecated: Use package clients.
func ProviderOf(path string) (name string, ok bool) { return clients.ProviderOf(path) }
