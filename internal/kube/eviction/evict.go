package eviction

import (
	"context"
	"fmt"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// try evicts the pod if every guard allows it.
func (ev *Evictor) try(ctx context.Context, uid string, c *candidate) {
	p, why := ev.due(uid, c)
	if p == nil {
		return
	}
	err := ev.checkWriters(ctx, uid)
	if err == nil {
		if p, why = ev.due(uid, c); p == nil { // the search for writers takes time
			return
		}
		err = ev.evict(ctx, p, why, c)
	}
	if err != nil && ctx.Err() == nil {
		ev.explain(p, why, c, err.Error())
	}
}

func (ev *Evictor) evict(ctx context.Context, p *pods.Pod, why grounds, c *candidate) error {
	// The chart's admission policy refuses an eviction without this label, by which it picks ours from everyone's.
	labels := map[string]string{"app.kubernetes.io/managed-by": "csi-medic"}
	err := ev.client.Create(ctx, kube.EvictPod(p.Namespace), p.Name, &policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, Labels: labels},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(p.UID),
	})
	switch {
	case apierrors.IsNotFound(err):
		c.evicted = true
		return nil
	case err == nil:
		c.evicted = true
		ev.stamp()
		ev.opts.Events.Emit(event.PodEvicted{Volume: why.subject, Cause: why.cause})
	case !kube.Refused(err) && !apierrors.IsTooManyRequests(err):
		ev.stamp() // it may have gone through
		c.uncertain++
	}
	return err
}

// due returns the pod if it may be evicted at this moment, and why.
func (ev *Evictor) due(uid string, c *candidate) (*pods.Pod, grounds) {
	p := ev.pods.Get(uid)
	if c.evicted || p == nil || ev.pods.State(uid) != volume.PodRunning { // a stale cache could hide an opt-out
		return nil, grounds{}
	}
	// A pod under two budgets always gets status 500, and would take every interval.
	// So each such failure makes it wait longer than the others, which are tried at every Retry.
	wait := ev.opts.Interval + time.Duration(2*c.uncertain)*ev.opts.Retry
	why, wanted := ev.groundsFor(p)
	switch {
	case !wanted:
	case !p.Replaceable:
		ev.explain(p, why, c, "no controller would replace it")
	case p.OptedOut:
		ev.explain(p, why, c, fmt.Sprintf("it has the annotation %s=false", pods.EvictAnnotation))
	case time.Since(ev.last) >= wait:
		return p, why
	}
	return nil, grounds{}
}

func (ev *Evictor) groundsFor(p *pods.Pod) (grounds, bool) {
	policy, situations := ev.opts.Policy(), ev.troubled.of(p.UID, ev.opts.Progress)
	excluded := len(policy.Namespaces) > 0 && !slices.Contains(policy.Namespaces, p.Namespace)
	if policy.Paused || excluded || slices.ContainsFunc(situations, situation.fenced) {
		return grounds{}, false
	}
	for _, s := range situations {
		if why, ok := s.groundsFor(p); ok && ev.opts.Repairs(s.volume.ID.Driver) && (ev.opts.Spared == nil || !ev.opts.Spared(p, s.volume)) {
			return why, true
		}
	}
	return grounds{}, false
}

// checkWriters keeps a pod whose old writes, to any of its volumes, could land on top of its successor's.
// The stall's cause does not tell: a repair looks for writers only once nothing else is in its way.
func (ev *Evictor) checkWriters(ctx context.Context, uid string) error {
	for _, s := range ev.troubled.of(uid, ev.opts.Progress) {
		if s.meets(uid, mayYetWrite) {
			if err := ev.opts.CheckWriters(ctx, s.volume); err != nil {
				return err
			}
		}
	}
	return nil
}

// explain logs a refusal, once for a pod in each outage.
func (ev *Evictor) explain(p *pods.Pod, why grounds, c *candidate, refusal string) {
	if !slices.Contains(c.explained, why.subject.Outage) {
		c.explained = append(c.explained, why.subject.Outage)
		ev.opts.Events.Emit(event.RepairSkipped{
			Volume: why.subject, Cause: event.EvictionRefused, Detail: fmt.Sprintf("pod %s/%s is not evicted: %s", p.Namespace, p.Name, refusal),
		})
	}
}
