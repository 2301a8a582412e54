package eviction

import (
	"context"
	"path/filepath"
	"time"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Options says whose pods may be evicted, and how often.
type Options struct {
	// Interval is the least time between two evictions on the node. StateDir carries it across restarts.
	Interval time.Duration
	StateDir string
	// Retry is the time between tries at a pod that has to wait.
	Retry time.Duration

	// Repairs reports whether a driver's volumes may be repaired. No pod is evicted for another's.
	Repairs  func(driver string) bool
	Policy   func() repair.Policy
	Progress func(volume.ID) repair.Progress
	// CheckWriters fails if the volume may hold unwritten data. It can take seconds.
	CheckWriters func(context.Context, volume.Volume) error
	// Spared, if set, reports whether a gentler way may yet end the pod's trouble with a volume.
	Spared func(*pods.Pod, volume.Volume) bool
	Events event.Sink
}

// Evictor considers each pod of a troubled volume again and again, until the trouble or the pod has gone.
type Evictor struct {
	client   *kube.Client
	pods     *pods.Cache
	opts     Options
	queue    *queue.Queue[string] // of pods' UIDs
	troubled troubled

	// Run owns the rest.
	last       time.Time
	candidates map[string]*candidate
}

// candidate is what has been done about one pod.
type candidate struct {
	// explained holds the outages for which a refusal has been logged.
	explained []string
	// uncertain counts the requests that failed and may yet have gone through.
	uncertain int
	// evicted is true while the watch has yet to show the eviction.
	evicted bool
}

// New returns an Evictor with nothing to do.
func New(client *kube.Client, cache *pods.Cache, opts Options) *Evictor {
	ev := &Evictor{
		client: client, pods: cache, opts: opts, queue: queue.New[string](),
		troubled: troubled{volumes: map[volume.ID]situation{}}, candidates: map[string]*candidate{},
	}
	ev.last, _ = statefile.Modified(ev.stampPath())
	return ev
}

// Notice is for registry.Volumes.Subscribe.
func (ev *Evictor) Notice(v volume.Volume) {
	for _, uid := range ev.troubled.update(v) {
		ev.queue.Add(uid)
	}
}

// Run evicts until ctx ends.
func (ev *Evictor) Run(ctx context.Context) {
	ev.queue.Run(ctx, func(uid string) error {
		if ev.reconcile(ctx, uid) {
			ev.queue.AddAfter(uid, ev.opts.Retry)
		}
		return nil
	})
}

// reconcile reports whether the pod is still in question.
func (ev *Evictor) reconcile(ctx context.Context, uid string) (again bool) {
	if len(ev.troubled.of(uid, ev.opts.Progress)) == 0 {
		delete(ev.candidates, uid)
		return false
	}
	if ev.candidates[uid] == nil {
		ev.candidates[uid] = &candidate{}
	}
	ev.try(ctx, uid, ev.candidates[uid])
	return true
}

func (ev *Evictor) stampPath() string { return filepath.Join(ev.opts.StateDir, "last-eviction") }

// stamp starts the interval.
func (ev *Evictor) stamp() {
	ev.last = time.Now()
	if err := statefile.WriteText(ev.stampPath(), []byte(ev.last.Format(time.RFC3339)+"\n")); err != nil {
		ev.opts.Events.Emit(event.StateFailed{Path: ev.stampPath(), Error: err.Error()})
	}
}
