package kube

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/pace"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// EvictAnnotation, with the value "false", keeps a pod from being evicted.
const EvictAnnotation = "csi-medic/evict"

// evictionRefused is the cause of a RepairSkipped that says why a pod is not evicted.
const evictionRefused event.Cause = "EvictionRefused"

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
	Events   event.Sink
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
	// explained is true once a refusal has been logged. Run owns it.
	explained bool
}

// NewEvictor returns an Evictor with nothing to do.
func NewEvictor(pods *Pods, opts EvictorOptions) *Evictor {
	return &Evictor{pods: pods, opts: opts, wake: pace.NewSignal()}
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
		if !slices.ContainsFunc(ev.pending, func(p *eviction) bool {
			return p.uid == uid && (p.stranded || (!stranded && p.subject.Outage == subject.Outage))
		}) {
			ev.pending = append(ev.pending, &eviction{uid: uid, subject: subject, cause: cause, stranded: stranded})
		}
	}
	ev.wake.Send()
}

func (ev *Evictor) drop(unwanted func(*eviction) bool) {
	ev.mu.Lock()
	defer ev.mu.Unlock()
	ev.pending = slices.DeleteFunc(ev.pending, unwanted)
}

// Run evicts until ctx ends.
func (ev *Evictor) Run(ctx context.Context) {
	if stamp, err := os.Stat(ev.stampPath()); err == nil {
		ev.last = stamp.ModTime()
	}
	retry := time.NewTicker(ev.opts.Retry)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ev.wake:
		case <-retry.C:
		}
		ev.mu.Lock()
		pending := slices.Clone(ev.pending)
		ev.mu.Unlock()
		for _, e := range pending {
			if ev.try(ctx, e) {
				ev.drop(func(other *eviction) bool { return other.uid == e.uid })
			}
		}
	}
}

// try reports whether the pod is dealt with.
func (ev *Evictor) try(ctx context.Context, e *eviction) (done bool) {
	p := ev.pods.get(e.uid)
	if state := ev.pods.State(e.uid); state != registry.PodRunning || p == nil {
		return state == registry.PodLeaving // a stale cache could hide an opt-out
	}
	switch {
	case !ev.wanted(e, p):
		return false
	case !p.replaceable:
		ev.explain(e, p, "no controller would replace it")
		return false
	case p.optedOut:
		ev.explain(e, p, fmt.Sprintf("it has the annotation %s=false", EvictAnnotation))
		return false
	case time.Since(ev.last) < ev.opts.Interval:
		return false
	}
	err := ev.pods.client.create(ctx, evictPod(p.namespace), p.name, &policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: p.namespace, Name: p.name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(p.uid),
	})
	switch {
	case apierrors.IsNotFound(err):
		return true
	case err == nil:
		ev.stamp()
		ev.opts.Events.Emit(event.PodEvicted{Volume: e.subjectFor(p), Cause: e.cause})
		return true
	case !refused(err) && !apierrors.IsTooManyRequests(err):
		ev.stamp() // it may have gone through
	}
	if ctx.Err() == nil {
		ev.explain(e, p, err.Error())
	}
	return false
}

// wanted looks again at all that may have changed while the eviction waited.
func (ev *Evictor) wanted(e *eviction, p *pod) bool {
	policy := ev.opts.Policy()
	if policy.Paused || (len(policy.Namespaces) > 0 && !slices.Contains(policy.Namespaces, p.namespace)) {
		return false
	}
	id := registry.VolumeID{Driver: e.subject.Driver, Handle: e.subject.Handle}
	if cause := ev.opts.Progress(id).Cause; cause == event.PendingWrites || cause == event.NamespaceExcluded {
		return false
	}
	volume, _ := ev.opts.Volume(id)
	return e.stranded || (volume.Outage == e.subject.Outage && slices.Contains(volume.AffectedPods(), e.uid))
}

func (ev *Evictor) explain(e *eviction, p *pod, why string) {
	if !e.explained {
		e.explained = true
		ev.opts.Events.Emit(event.RepairSkipped{
			Volume: e.subjectFor(p), Cause: evictionRefused, Detail: fmt.Sprintf("pod %s/%s is not evicted: %s", p.namespace, p.name, why),
		})
	}
}

// subjectFor narrows the event's keys to one pod.
func (e *eviction) subjectFor(p *pod) event.Volume {
	subject := e.subject
	subject.Pods, subject.Namespaces, subject.PodNames = []string{p.uid}, []string{p.namespace}, []string{p.namespace + "/" + p.name}
	subject.Claims = slices.DeleteFunc(slices.Clone(subject.Claims), func(claim string) bool { return filepath.Dir(claim) != p.namespace })
	return subject
}

func (ev *Evictor) stampPath() string { return filepath.Join(ev.opts.StateDir, "last-eviction") }

func (ev *Evictor) stamp() {
	ev.last = time.Now()
	if err := os.WriteFile(ev.stampPath(), []byte(ev.last.Format(time.RFC3339)+"\n"), 0o600); err != nil {
		ev.opts.Events.Emit(event.StateFailed{Path: ev.stampPath(), Error: err.Error()})
	}
}
