package recorder

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
)

// stragglers posts, on a goroutine of its own, the Events of namespaces in which one keeps failing or
// hanging, as through a webhook. So those take neither the time nor the room of any other.
type stragglers struct {
	create func(context.Context, *corev1.Event) error
	health *kube.Health
	queue  *queue.Queue[string]

	mu sync.Mutex
	// byNamespace holds them in the order of their next tries.
	byNamespace map[string][]*straggler
	count       int
}

type straggler struct {
	event *corev1.Event
	tried bool
}

func (s *stragglers) none() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count == 0
}

func (s *stragglers) anyIn(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byNamespace[namespace]) > 0
}

// add makes room at the cost of the namespace that has the most.
func (s *stragglers) add(e *corev1.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count >= maxNotices {
		most := slices.MaxFunc(slices.Collect(maps.Values(s.byNamespace)), func(a, b []*straggler) int { return len(a) - len(b) })
		s.remove(most[0])
	}
	s.put(&straggler{event: e})
	s.queue.Add(e.Namespace)
}

func (s *stragglers) put(one *straggler) {
	s.byNamespace[one.event.Namespace] = append(s.byNamespace[one.event.Namespace], one)
	s.count++
}

func (s *stragglers) remove(one *straggler) (found bool) {
	namespace := one.event.Namespace
	i := slices.Index(s.byNamespace[namespace], one)
	if i < 0 {
		return false
	}
	if s.byNamespace[namespace] = slices.Delete(s.byNamespace[namespace], i, i+1); len(s.byNamespace[namespace]) == 0 {
		delete(s.byNamespace, namespace)
	}
	s.count--
	return true
}

// run posts until ctx ends. A call that is under way then goes on while calls lasts.
func (s *stragglers) run(ctx, calls context.Context) {
	s.queue.Run(ctx, func(namespace string) error { return s.flush(calls, namespace) })
}

// drain gives each a last try.
func (s *stragglers) drain(ctx context.Context) {
	s.mu.Lock()
	left := slices.Collect(maps.Keys(s.byNamespace))
	s.mu.Unlock()
	for _, namespace := range left {
		_ = s.flush(ctx, namespace) // there is no later try
	}
}

// flush gives each new Event a try. Those that have failed before take turns, until one fails again.
func (s *stragglers) flush(ctx context.Context, namespace string) (failure error) {
	s.mu.Lock()
	waiting := slices.Clone(s.byNamespace[namespace])
	s.mu.Unlock()
	for _, one := range waiting {
		if one.tried && failure != nil {
			continue
		}
		var err error
		expired := time.Since(one.event.FirstTimestamp.Time) >= noticeLife
		if !expired {
			err = s.create(ctx, one.event)
		}
		s.mu.Lock()
		if s.remove(one) && err != nil && !kube.Refused(err) {
			one.tried, failure = true, err
			s.put(one)
		}
		s.mu.Unlock()
		if !expired && err == nil && s.none() {
			s.health.Note(ctx, nil)
		}
	}
	return failure
}
