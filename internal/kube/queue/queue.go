package queue

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
)

// The shortest and the longest wait after a failure, before jitter.
const (
	firstWait   = 250 * time.Millisecond
	longestWait = 20 * time.Second
)

// Queue holds each key at most once.
type Queue[K comparable] struct {
	keys workqueue.TypedRateLimitingInterface[K]
	// failing holds the keys whose last try failed. Run owns it.
	failing map[K]struct{}
}

// New returns an empty queue, which takes keys before it runs.
func New[K comparable]() *Queue[K] {
	backoff := jittered[K]{workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstWait, longestWait)}
	return &Queue[K]{keys: workqueue.NewTypedRateLimitingQueue(backoff), failing: map[K]struct{}{}}
}

// jittered keeps a fleet from returning to the API server in step.
type jittered[K comparable] struct{ workqueue.TypedRateLimiter[K] }

func (j jittered[K]) When(key K) time.Duration { return wait.Jitter(j.TypedRateLimiter.When(key), 0.5) }

// Add has the key handled soon. It does not block.
func (q *Queue[K]) Add(key K) { q.keys.Add(key) }

// AddAfter has the key handled after a delay.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) { q.keys.AddAfter(key, delay) }

// Failures counts the key's tries that have failed in a row.
func (q *Queue[K]) Failures(key K) int { return q.keys.NumRequeues(key) }

// OthersFail reports whether another key waits to be tried again. Only Run's handler may call it.
func (q *Queue[K]) OthersFail(key K) bool {
	_, own := q.failing[key]
	return len(q.failing) > 1 || (len(q.failing) == 1 && !own)
}

// Run handles one key at a time until ctx ends. A key whose handler fails is tried again after its backoff.
func (q *Queue[K]) Run(ctx context.Context, handle func(K) error) {
	defer q.keys.ShutDown()
	defer context.AfterFunc(ctx, q.keys.ShutDown)()
	for {
		key, ended := q.keys.Get()
		if ended || ctx.Err() != nil {
			return
		}
		if handle(key) == nil {
			delete(q.failing, key)
			q.keys.Forget(key)
		} else {
			q.failing[key] = struct{}{}
			q.keys.AddRateLimited(key)
		}
		q.keys.Done(key)
	}
}
