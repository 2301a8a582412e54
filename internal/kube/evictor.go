package kube

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// EvictAnnotation keeps a pod from being evicted, if its value is "false".
const EvictAnnotation = "csi-medic/evict"

// EvictorOptions says whose pods may be evicted, and how often.
type EvictorOptions struct {
	// Interval is the least time between two evictions on the node. StateDir carries it across restarts.
	Interval time.Duration
	StateDir string
	// Retry is the time between tries at a pod that has to wait.
	Retry time.Duration

	Heals  func(driver string) bool
	Policy func() repair.Policy
	// Volume and Progress say how a volume stands now.
	Volume   func(registry.VolumeID) (registry.Volume, bool)
	Progress func(registry.VolumeID) repair.Progress
	// CheckWriters fails if the volume may hold unwritten data. It can take seconds.
	CheckWriters func(context.Context, registry.Volume) error
	Events       event.Sink
}

// Evictor is the last resort. It uses the Eviction API alone, so disruption budgets and grace periods hold.
type Evictor struct {
	pods *Pods
	opts EvictorOptions
	wake pace.Signal
	last time.Time // Run owns it

	mu      sync.Mutex
	pending []*eviction // oldest first
}

// eviction is a pod that an outage has given up on.
type eviction struct {
	uid     string
	subject event.Volume
	cause   event.Cause
	// stranded is true if the pod stays broken when the outage closes.
	stranded bool
	// since is when it was queued.
	since time.Time
	// explained is true once a refusal has been logged. Run owns it.
	explained bool
}

func (e *eviction) volumeID() registry.VolumeID {
	return registry.VolumeID{Driver: e.subject.Driver, Handle: e.subject.Handle}
}

// NewEvictor returns an Evictor with nothing to do.
func NewEvictor(pods *Pods, opts EvictorOptions) *Evictor {
	ev := &Evictor{pods: pods, opts: opts, wake: pace.NewSignal()}
	if stamp, err := os.Stat(ev.stampPath()); err == nil {
		ev.last = stamp.ModTime()
	}
	return ev
}

// Observe is an event.Sink.
func (ev *Evictor) Observe(e event.Event) {
	switch e := e.(type) {
	case event.PodRestartNeeded:
		ev.add(e.Volume, e.Cause, strands(e))
	case event.RecoveryStalled:
		if e.Cause != event.PendingWrites {
			ev.add(e.Volume, e.Cause, false)
		}
	case event.VolumeRecovered:
		ev.drop(func(p *eviction) bool { return p.subject.Outage == e.Outage && !p.stranded })
	case event.VolumeRemoved:
		ev.drop(func(p *eviction) bool { return p.subject.Outage == e.Outage })
	}
}

func (ev *Evictor) add(subject event.Volume, cause event.Cause, stranded bool) {
	if !ev.opts.Heals(subject.Driver) {
		return
	}
	ev.mu.Lock()
	defer ev.mu.Unlock()
	for _, uid := range subject.Pods {
		if stranded { // the containers that count are those of now
			ev.pending = slices.DeleteFunc(ev.pending, func(p *eviction) bool { return p.uid == uid && p.stranded })
		}
		if !slices.ContainsFunc(ev.pending, func(p *eviction) bool {
			return p.uid == uid && p.stranded == stranded && p.subject.Outage == subject.Outage
		}) {
			ev.pending = append(ev.pending, &eviction{uid: uid, subject: subject, cause: cause, stranded: stranded, since: time.Now()})
		}
	}
	ev.wake.Send()
}

// postpone puts all that is queued for a pod behind the other pods.
func (ev *Evictor) postpone(uid string) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	same := func(e *eviction) bool { return e.uid == uid }
	own := slices.DeleteFunc(slices.Clone(ev.pending), func(e *eviction) bool { return !same(e) })
	ev.pending = append(slices.DeleteFunc(ev.pending, same), own...)
}

func (ev *Evictor) drop(unwanted func(*eviction) bool) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	ev.pending = slices.DeleteFunc(ev.pending, unwanted)
}

// Run evicts until ctx ends.
func (ev *Evictor) Run(ctx context.Context) {
	retry := time.NewTicker(ev.opts.Retry)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ev.wake:
		case <-retry.C:
		}
		ev.sweep(ctx)
	}
}

func (ev *Evictor) sweep(ctx context.Context) {
	ev.mu.Lock()
	pending := slices.Clone(ev.pending)
	ev.mu.Unlock()
	for _, e := range pending {
		if ev.try(ctx, e) {
			ev.drop(func(other *eviction) bool { return other.uid == e.uid })
		}
	}
}
