package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// maxNotices wait for the API server. Later ones are dropped; the log has them all.
	maxNotices = 1024
	// noticeLife is how long the API server would have kept the Event.
	noticeLife = time.Hour
	// drainTime is what the last Events get when the monitor stops.
	drainTime = time.Second
)

// Recorder posts Kubernetes Events on the pods and claims of a volume.
type Recorder struct {
	pods    *Pods
	volume  func(registry.VolumeID) (registry.Volume, bool)
	trouble trouble
	queue   chan notice
}

// NewRecorder returns a Recorder that finds a volume's mounts with volume.
func NewRecorder(pods *Pods, volume func(registry.VolumeID) (registry.Volume, bool), events event.Sink) *Recorder {
	return &Recorder{pods: pods, volume: volume, trouble: trouble{events: events, resource: "events"}, queue: make(chan notice, maxNotices)}
}

// Observe is an event.Sink.
func (r *Recorder) Observe(e event.Event) {
	if e, ok := e.(event.OfVolume); ok {
		if n, ok := noticeOf(e); ok {
			select {
			case r.queue <- n:
			default:
			}
		}
	}
}

// Run posts Events, in order, until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTime, cancel) })()
	for ctx.Err() == nil || (len(r.queue) > 0 && patient.Err() == nil) {
		select {
		case <-ctx.Done():
		case n := <-r.queue:
			wait := newBackoff(30 * time.Second)
			for !r.deliver(patient, n) && time.Since(n.at) < noticeLife {
				if !pace.Sleep(ctx, wait.NextBackOff()) {
					return
				}
			}
		}
	}
}

// deliver reports false if the notice is worth another try.
func (r *Recorder) deliver(ctx context.Context, n notice) bool {
	objects := r.objectsOf(ctx, n.subject)
	if len(objects) == 0 {
		return r.pods.current()
	}
	for _, object := range objects {
		err := r.pods.client.create(ctx, createEvent(object.Namespace), "", r.eventOn(object, n))
		if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			err = nil // an earlier try arrived, or the namespace is going
		}
		if r.trouble.note(ctx, err); err != nil && !refused(err) {
			return false
		}
	}
	return true
}

// refused reports whether the API server heard a call and will say the same again.
func refused(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.ErrStatus.Code < 500 && !apierrors.IsTooManyRequests(err) && !apierrors.IsUnauthorized(err)
}

func (r *Recorder) objectsOf(ctx context.Context, subject event.Volume) (objects []corev1.ObjectReference) {
	for _, uid := range subject.Pods {
		if found := r.pods.get(uid); found != nil {
			objects = append(objects, found.reference())
		}
	}
	volume, _ := r.volume(registry.VolumeID{Driver: subject.Driver, Handle: subject.Handle})
	for _, m := range volume.Mounts {
		if m.Ephemeral || !slices.Contains(subject.Pods, m.Pod.UID) {
			continue
		}
		// "kubectl describe" finds a claim's Events by its UID, which only the PersistentVolume tells us.
		claim, err := r.pods.claims.of(ctx, m.Name)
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
func (r *Recorder) eventOn(object corev1.ObjectReference, n notice) *corev1.Event {
	stem := strings.TrimRight(object.Name[:min(len(object.Name), 200)], ".-")
	node, at := r.pods.client.node, metav1.NewTime(n.at)
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: object.Namespace, Name: fmt.Sprintf("%s.%x.%s", stem, n.at.UnixNano(), strings.ToLower(object.Kind))},
		InvolvedObject: object, Type: n.kind, Reason: n.reason, Message: n.message,
		FirstTimestamp: at, LastTimestamp: at, Count: 1,
		Source: corev1.EventSource{Component: "csi-medic", Host: node}, ReportingController: "csi-medic", ReportingInstance: node,
	}
}
