package report

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/providers"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// maxRecent is how many events a Board keeps for the status.
const maxRecent = 50

// Sources are where a Board reads the present. None may touch a volume or a socket.
type Sources struct {
	Volumes    func() []volume.Volume
	Providers  func() []clients.Status
	OldSockets func() []providers.OldSocket
	Progress   func(volume.ID) repair.Progress
	Paused     func() bool
	Zone       func() string
	// Names is nil without the API server.
	Names Namer
}

// Identity tells one monitor from another.
type Identity struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// PID is as the monitor's own PID namespace has it.
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// Proxy is the driver's socket, if the monitor stands in front of one.
	Proxy string `json:"proxy,omitempty"`
	// Heals is the value of --heal.
	Heals []string `json:"heals,omitempty"`
}

// Board is what a monitor has to show: its sources, and what only events tell.
type Board struct {
	identity Identity
	sources  Sources

	mu          sync.Mutex
	recent      []noted
	degraded    map[event.WatchRestored]event.WatchDegraded // by the event that would close it
	configError string
}

type noted struct {
	at    time.Time
	event event.Event
}

// NewBoard returns a Board that has seen no event.
func NewBoard(identity Identity, sources Sources) *Board {
	return &Board{identity: identity, sources: sources, degraded: map[event.WatchRestored]event.WatchDegraded{}}
}

// Observe is an event.Sink.
func (b *Board) Observe(e event.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := e.(type) {
	case event.Heartbeat:
		return
	case event.WatchDegraded:
		b.degraded[event.WatchRestored{Source: e.Source, Path: e.Path}] = e
	case event.WatchRestored:
		delete(b.degraded, e)
	case event.ConfigRejected:
		b.configError = e.Error
	case event.ConfigReloaded:
		b.configError = ""
	}
	if len(b.recent) == maxRecent {
		b.recent = slices.Delete(b.recent, 0, 1)
	}
	b.recent = append(b.recent, noted{time.Now(), e})
}

// Status returns the monitor's state at this moment.
func (b *Board) Status() Status {
	status := Status{
		Identity: b.identity, Zone: b.sources.Zone(), Paused: b.sources.Paused(),
		Providers: append([]clients.Status{}, b.sources.Providers()...), OldSockets: b.sources.OldSockets(),
		Volumes: []VolumeStatus{}, Events: []Recent{},
	}
	for _, v := range b.sources.Volumes() {
		status.Volumes = append(status.Volumes, DescribeVolume(b.sources.Names.Apply(v)).with(b.sources.Progress(v.ID)))
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, n := range b.recent {
		status.Events = append(status.Events, recentOf(n.at, n.event))
	}
	status.ConfigError = b.configError
	status.Degraded = slices.AppendSeq([]event.WatchDegraded{}, maps.Values(b.degraded))
	slices.SortFunc(status.Degraded, func(a, b event.WatchDegraded) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Path, b.Path))
	})
	return status
}
