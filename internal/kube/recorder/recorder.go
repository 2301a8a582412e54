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
	// drainTime is what the last Events get when the monitor stops.
	drainTime = time.Second
	// orderedTries is how often an Event may fail before the volume's later ones overtake it.
	orderedTries = 3
)

var errPodsUnknown = errors.New("the pods are not known while the API server is away")

// Recorder posts Kubernetes Events. Each volume has a backoff of its own.
type Recorder struct {
	client *kube.Client
	pods   *pods.Cache
	volume func(volume.ID) (volume.Volume, bool)
	health *kube.Health
	queue  *queue.Queue[volume.ID]

	mu      sync.Mutex
	pending map[volume.ID][]*notice // oldest first
	count   int
}

// New returns a Recorder that finds a volume's mounts with get.
func New(client *kube.Client, cache *pods.Cache, get func(volume.ID) (volume.Volume, bool), events event.Sink) *Recorder {
	return &Recorder{
		client: client, pods: cache, volume: get, health: kube.NewHealth(events, "events"),
		queue: queue.New[volume.ID](), pending: map[volume.ID][]*notice{},
	}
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
		r.queue.Add(id)
	}
}

// Run posts Events until ctx ends, and then those that can be posted at once.
func (r *Recorder) Run(ctx context.Context) {
	calls, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTime, cancel) })()
	r.queue.Run(ctx, func(id volume.ID) error { return r.flush(calls, id) })

	r.mu.Lock()
	left := slices.Collect(maps.Keys(r.pending))
	r.mu.Unlock()
	for _, id := range left {
		_ = r.flush(calls, id) // there is no later try
	}
}

// flush posts a volume's Events in order, and fails if one is worth another try.
func (r *Recorder) flush(ctx context.Context, id volume.ID) (failure error) {
	r.mu.Lock()
	notices := slices.Clone(r.pending[id])
	r.mu.Unlock()
	for _, n := range notices {
		var err error
		if time.Since(n.at) < noticeLife {
			err = r.post(ctx, id, n)
		}
		if err == nil {
			r.forget(id, n)
		} else if failure = err; !r.mayOvertake(id, err) {
			break
		}
	}
	return failure
}

func (r *Recorder) forget(id volume.ID, n *notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count--
	if r.pending[id] = slices.DeleteFunc(r.pending[id], func(other *notice) bool { return other == n }); len(r.pending[id]) == 0 {
		delete(r.pending, id)
	}
}

// mayOvertake tells an Event that keeps failing by itself, as through a webhook, from a server that fails them all.
func (r *Recorder) mayOvertake(id volume.ID, err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.ErrStatus.Code >= 500 && r.pods.Synced() && r.queue.Failures(id) >= orderedTries
}

// post puts one notice on each of its objects.
func (r *Recorder) post(ctx context.Context, id volume.ID, n *notice) (failure error) {
	objects := r.objectsOf(ctx, id, n)
	if len(objects) == 0 && !r.pods.Synced() {
		return errPodsUnknown
	}
	for _, object := range objects {
		if slices.Contains(n.done, object) {
			continue
		}
		err := r.client.Create(ctx, kube.CreateEvent(object.Namespace), "", r.eventOn(object, n))
		if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			err = nil // an earlier try arrived, or the namespace is going
		}
		if err != nil || (failure == nil && r.isOldest(id, n) && !r.queue.OthersFail(id)) {
			r.health.Note(ctx, err)
		}
		if err == nil || kube.Refused(err) {
			n.done = append(n.done, object)
		} else if failure = err; !r.mayOvertake(id, err) {
			break
		}
	}
	return failure
}

// isOldest is false for a notice that has overtaken one that still fails.
func (r *Recorder) isOldest(id volume.ID, n *notice) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending[id][0] == n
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
