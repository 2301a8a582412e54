package registry

import (
	"context"
	"fmt"
	"slices"

	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// VolumeID is volume.ID.
//
// Deprecated: Use package volume.
type VolumeID = volume.ID

// Health is volume.Health.
//
// Deprecated: Use package volume.
type Health = volume.Health

// Condition is volume.Condition.
//
// Deprecated: Use package volume.
type Condition = volume.Condition

// Volume is volume.Volume.
//
// Deprecated: Use package volume.
type Volume = volume.Volume

// MountKind is volume.MountKind.
//
// Deprecated: Use package volume.
type MountKind = volume.MountKind

// Mount is volume.Mount.
//
// Deprecated: Use package volume.
type Mount = volume.Mount

// PodState is volume.PodState.
//
// Deprecated: Use package volume.
type PodState = volume.PodState

// Pod is volume.Pod.
//
// Deprecated: Use package volume.
type Pod = volume.Pod

// Names is volume.Names.
//
// Deprecated: Use package volume.
type Names = volume.Names

// Bind is volume.Bind.
//
// Deprecated: Use package volume.
type Bind = volume.Bind

// Container is volume.Container.
//
// Deprecated: Use package volume.
type Container = volume.Container

// Placement is volume.Placement.
//
// Deprecated: Use package volume.
type Placement = volume.Placement

// Origin is volume.Origin.
//
// Deprecated: Use package volume.
type Origin = volume.Origin

// Nested is volume.Nested.
//
// Deprecated: Use package volume.
type Nested = volume.Nested

// Requests is volume.Requests.
//
// Deprecated: Use package volume.
type Requests = volume.Requests

// RequestSource is volume.RequestSource.
//
// Deprecated: Use package volume.
type RequestSource = volume.RequestSource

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

// Outcome is what a repair did.
//
// Deprecated: Give Lease.Refresh a Report. The inventory counts what stays on the old mount.
type Outcome struct {
	Action                 event.Action
	OpenFiles, WorkingDirs int
}

// Record adds to what the open outage's closing event will report.
//
// Deprecated: Give Refresh a Report.
func (l *Lease) Record(outcome Outcome) {
	l.volumes.checker.memoryOf(l.tracked).outages.Repaired(outcome.Action, outcome.OpenFiles, outcome.WorkingDirs)
}

// Supersede names all the filesystems that have been replaced.
//
// Deprecated: Give Refresh a Report.
func (l *Lease) Supersede(devices []uint64) {
	l.volumes.checker.memoryOf(l.tracked).superseded = slices.Clone(devices)
}

// Verify is Refresh, with what Supersede was told.
//
// Deprecated: Use Refresh.
func (l *Lease) Verify(ctx context.Context) (volume.Volume, error) {
	l.volumes.findContainers()
	return l.Refresh(ctx, Report{Superseded: l.volumes.checker.memoryOf(l.tracked).superseded})
}

// Known is Verify.
//
// Deprecated: Use Refresh.
func (l *Lease) Known(ctx context.Context) (volume.Volume, error) { return l.Verify(ctx) }

// Check is Verify.
//
// Deprecated: Use Refresh.
func (l *Lease) Check(ctx context.Context) (volume.Volume, error) { return l.Verify(ctx) }

// CatchUp reads the mount table if it has changed.
//
// Deprecated: Refresh does that.
func (l *Lease) CatchUp(bool) error { return l.volumes.scanner.refresh() }

// Mounted returns each path where the volume is mounted.
//
// Deprecated: Use the Mounts and Unidentified of the volume that Refresh returns.
func (l *Lease) Mounted() (paths []string, err error) {
	if err := l.volumes.scanner.refresh(); err != nil {
		return nil, err
	}
	inv := l.volumes.inventory
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if unknown := inv.table.unidentified; len(unknown) > 0 {
		return nil, fmt.Errorf("the mount at %s could be this volume's", unknown[0])
	}
	for _, r := range l.tracked.records {
		if r.Mounted {
			paths = append(paths, r.Path)
		}
	}
	return paths, nil
}
