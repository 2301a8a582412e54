package kube

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// try reports whether the pod is dealt with.
func (ev *Evictor) try(ctx context.Context, e *eviction) (done bool) {
	p, done := ev.due(e)
	if p == nil {
		return done
	}
	if err := ev.checkWriters(ctx, e); err != nil {
		if ctx.Err() == nil {
			ev.explain(e, p, err.Error())
		}
		return false
	}
	if p, done = ev.due(e); p == nil { // the search for writers takes time
		return done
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
		// A pod under two budgets always gets status 500, and would take every interval.
		ev.postpone(e.uid)
	}
	if ctx.Err() == nil {
		ev.explain(e, p, err.Error())
	}
	return false
}

// due returns the pod if it may be evicted at this moment, and else whether it has gone by itself.
func (ev *Evictor) due(e *eviction) (_ *pod, gone bool) {
	p := ev.pods.get(e.uid)
	if state := ev.pods.State(e.uid); state != registry.PodRunning || p == nil {
		return nil, state == registry.PodLeaving // a stale cache could hide an opt-out
	}
	switch {
	case e.stranded && p.restartedSince(e.since):
		ev.drop(func(other *eviction) bool { return other == e }) // another outage may still want the pod
	case !ev.wanted(e, p):
	case !p.replaceable:
		ev.explain(e, p, "no controller would replace it")
	case p.optedOut:
		ev.explain(e, p, fmt.Sprintf("it has the annotation %s=false", EvictAnnotation))
	case time.Since(ev.last) >= ev.opts.Interval:
		return p, false
	}
	return nil, false
}

// wanted looks again at all that may have changed while the eviction waited.
func (ev *Evictor) wanted(e *eviction, p *pod) bool {
	policy := ev.opts.Policy()
	if policy.Paused || (len(policy.Namespaces) > 0 && !slices.Contains(policy.Namespaces, p.namespace)) {
		return false
	}
	switch ev.opts.Progress(e.volumeID()).Cause {
	case event.PendingWrites, event.NamespaceExcluded, event.NotRepairable, event.OtherHealer, event.BlockBacked, event.HangGrace:
		return false
	}
	volume, _ := ev.opts.Volume(e.volumeID())
	return e.stranded || (volume.Outage == e.subject.Outage && podMeets(volume, e.uid, broken))
}

// checkWriters keeps a pod whose old writes could land on top of its successor's.
// The stall's cause does not tell: a repair looks for writers only once nothing else is in its way.
func (ev *Evictor) checkWriters(ctx context.Context, e *eviction) error {
	if volume, _ := ev.opts.Volume(e.volumeID()); podMeets(volume, e.uid, mayYetWrite) {
		return ev.opts.CheckWriters(ctx, volume)
	}
	return nil
}

// podMeets looks at the pod's own mounts. AffectedPods would count it for a fault of the staging path.
func podMeets(volume registry.Volume, uid string, fault func(registry.Health) bool) bool {
	return slices.ContainsFunc(volume.Mounts, func(m registry.Mount) bool { return m.Pod.UID == uid && fault(volume.HealthAt(m.Path)) })
}

// broken leaves out the faults of a mount that is alive, which Progress names only after the healer's next look.
func broken(h registry.Health) bool {
	return h.Faulty() && h.Reason != event.Slow && h.Reason != event.ReadOnly && h.Reason != event.AccessDenied
}

func mayYetWrite(h registry.Health) bool {
	return h.Reason == event.Unresponsive || h.Reason == event.Unreachable || h.Reason == event.IOError || !h.HungSince.IsZero()
}

func (ev *Evictor) explain(e *eviction, p *pod, why string) {
	if !e.explained {
		e.explained = true
		ev.opts.Events.Emit(event.RepairSkipped{
			Volume: e.subjectFor(p), Cause: event.EvictionRefused, Detail: fmt.Sprintf("pod %s/%s is not evicted: %s", p.namespace, p.name, why),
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
