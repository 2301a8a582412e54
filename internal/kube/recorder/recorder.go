package recorder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// maxNotices wait for the API server. Later ones are dropped; the log has them all.
	maxNotices = 1024
	// noticeLife is how long the API server would have kept the Event.
	noticeLife = time.Hour
	// headStart lets a repair's calls go first. It also reads the PersistentVolume, which an Event on a claim needs.
	headStart = 100 * time.Millisecond
	// drainTime is what the last Events get when the monitor stops.
	drainTime = time.Second
	// An Event is set aside, and others overtake it, when it has failed orderedTries times, or taken slowFailure to fail.
	orderedTries = 3
	slowFailure  = time.Second
)

var errPodsUnknown = errors.New("the pods are not known while the API server is away")

// Recorder posts Kubernetes Events. Each volume has a backoff of its own.
type Recorder struct {
	client *kube.Client
	pods   *pods.Cache
	volume func(volume.ID) (volume.Volume, bool)
	health *kube.Health
	queue  *queue.Queue[volume.ID]

	stragglers *stragglers

	mu      sync.Mutex
	pending map[volume.ID][]*notice // oldest first
	count   int
}

// New returns a Recorder that finds a volume's mounts with get.
func New(client *kube.Client, cache *pods.Cache, get func(volume.ID) (volume.Volume, bool), events event.Sink) *Recorder {
	r := &Recorder{
		client: client, pods: cache, volume: get, health: kube.NewHealth(events, "events"),
		queue: queue.New[volume.ID](), pending: map[volume.ID][]*notice{},
	}
	r.stragglers = &stragglers{create: r.create, health: r.health, queue: queue.New[string](), byNamespace: map[string][]*straggler{}}
	return r
}

// Observe is an event.Sink.
func (r *Recorder) Observe(e event.Event) {
	ofVolume, ok := e.(event.OfVolume)
	if !ok {
		return
	}
	n, ok := noticeOf(ofVolume)
	r.mu.Lock()
	defer r.mu.Unlock()
	if ok && len(n.subject.Pods) > 0 && r.count < maxNotices {
		id := volume.ID{Driver: n.subject.Driver, Handle: n.subject.Handle}
		r.pending[id] = append(r.pending[id], &n)
		r.count++
		r.queue.AddAfter(id, headStart)
	}
}

// Run posts Events until ctx ends, and then those that can be posted at once.
func (r *Recorder) Run(ctx context.Context) {
	calls, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTime, cancel) })()
	var aside sync.WaitGroup
	aside.Go(func() { r.stragglers.run(ctx, calls) })
	r.queue.Run(ctx, func(id volume.ID) error { return r.flush(calls, id) })

	r.mu.Lock()
	left := slices.Collect(maps.Keys(r.pending))
	r.mu.Unlock()
	for _, id := range left {
		_ = r.flush(calls, id) // there is no later try
	}
	aside.Wait()
	r.stragglers.drain(calls)
}

// flush posts a volume's Events in order, and fails if one is worth another try.
func (r *Recorder) flush(ctx context.Context, id volume.ID) error {
	r.mu.Lock()
	notices := slices.Clone(r.pending[id])
	r.mu.Unlock()
	for _, n := range notices {
		if time.Since(n.at) < noticeLife {
			if err := r.post(ctx, id, n); err != nil {
				return err
			}
		}
		r.forget(id, n)
	}
	return nil
}

func (r *Recorder) forget(id volume.ID, n *notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count--
	if r.pending[id] = slices.DeleteFunc(r.pending[id], func(other *notice) bool { return other == n }); len(r.pending[id]) == 0 {
		delete(r.pending, id)
	}
}

// post puts one notice on each of its objects.
func (r *Recorder) post(ctx context.Context, id volume.ID, n *notice) error {
	objects := r.objectsOf(ctx, id, n)
	if len(objects) == 0 && !r.pods.Synced() {
		return errPodsUnknown
	}
	for _, object := range objects {
		if slices.Contains(n.done, object) {
			continue
		}
		if err := r.postOne(ctx, id, r.eventOn(object, n)); err != nil {
			return err
		}
		n.done = append(n.done, object)
	}
	return nil
}

func (r *Recorder) postOne(ctx context.Context, id volume.ID, e *corev1.Event) error {
	if r.stragglers.anyIn(e.Namespace) {
		r.stragglers.add(e)
		return nil
	}
	began := time.Now()
	err := r.create(ctx, e)
	switch {
	case err == nil && !r.queue.OthersFail(id) && r.stragglers.none():
		r.health.Note(ctx, nil)
	case err == nil || kube.Refused(err):
	// While the server is away as a whole, Events keep their order.
	case r.pods.Synced() && (r.queue.Failures(id) >= orderedTries || time.Since(began) > slowFailure):
		r.stragglers.add(e)
	default:
		return err
	}
	return nil
}

// create makes one call, and reports a failure.
func (r *Recorder) create(ctx context.Context, e *corev1.Event) error {
	err := r.client.Create(ctx, kube.CreateEvent(e.Namespace), "", e)
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil // or an earlier try arrived, or the namespace is going
	}
	r.health.Note(ctx, err)
	return err
}

func (r *Recorder) objectsOf(ctx context.Context, id volume.ID, n *notice) (objects []corev1.ObjectReference) {
	uids := n.subject.Pods
	for _, uid := range uids {
		if found := r.pods.Get(uid); found != nil {
			objects = append(objects, found.Reference())
		}
	}
	v, _ := r.volume(id)
	for _, m := range v.Mounts {
		if n.podOnly || m.Ephemeral || !slices.Contains(uids, m.Pod.UID) {
			continue
		}
		// "kubectl describe" finds a claim's Events by its UID, which only the PersistentVolume tells us.
		claim, err := r.pods.ClaimOf(ctx, m.Name)
		if err != nil {
			claim = corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: m.Pod.Namespace, Name: m.Pod.Claim}
		}
		if claim.Name != "" && !slices.Contains(objects, claim) {
			objects = append(objects, claim)
		}
	}
	return objects
}

// eventOn gives each try the same name, so that none makes a second Event.
func (r *Recorder) eventOn(object corev1.ObjectReference, n *notice) *corev1.Event {
	stem := strings.TrimRight(object.Name[:min(len(object.Name), 200)], ".-")
	node, at := r.client.Node(), metav1.NewTime(n.at)
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: object.Namespace, Name: fmt.Sprintf("%s.%x.%s", stem, n.at.UnixNano(), strings.ToLower(object.Kind))},
		InvolvedObject: object, Type: n.kind, Reason: n.reason, Message: n.message,
		FirstTimestamp: at, LastTimestamp: at, Count: 1,
		Source: corev1.EventSource{Component: "csi-medic", Host: node}, ReportingController: "csi-medic", ReportingInstance: node,
	}
}
