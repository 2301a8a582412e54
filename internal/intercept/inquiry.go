package intercept

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/inflight"
)

const (
	// answerWait is how long an answer about health waits for the driver's part.
	answerWait = 500 * time.Millisecond
	// inquiryTimeout is how long a question stays with the driver.
	inquiryTimeout = 2 * time.Minute
)

var errLate = status.Error(codes.DeadlineExceeded, "the driver did not answer in time")

// inquiries keeps one of each question outstanding with the driver, which would
// otherwise lose a thread to a hung mount for each time that kubelet asks.
type inquiries struct {
	outstanding inflight.Group[question, answer]
	running     sync.WaitGroup

	mu      sync.Mutex
	cancels map[question]context.CancelFunc
	stopped bool
}

type question struct{ method, request string }

type answer struct {
	reply []byte
	err   error
}

type inquiry = inflight.Call[answer]

// start puts a question to the driver, unless it has that one already. It returns nil after stop.
func (q *inquiries) start(ctx context.Context, key question, ask func(context.Context) ([]byte, error)) *inquiry {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return nil
	}
	call, finish := q.outstanding.Join(key, answerWait)
	if finish == nil {
		return call
	}
	if q.cancels == nil {
		q.cancels = map[question]context.CancelFunc{}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), inquiryTimeout)
	q.cancels[key] = cancel
	q.running.Go(func() {
		defer cancel()
		reply, err := ask(ctx)
		q.mu.Lock()
		delete(q.cancels, key)
		q.mu.Unlock()
		finish(answer{reply, err})
	})
	return call
}

// await waits for what is left of answerWait. A nil inquiry has no answer.
func await(ctx context.Context, asked *inquiry) ([]byte, error) {
	if asked != nil {
		if a, finished := asked.Wait(ctx); finished {
			return a.reply, a.err
		}
	}
	return nil, errLate
}

func (q *inquiries) stop() {
	q.mu.Lock()
	q.stopped = true
	for _, cancel := range q.cancels {
		cancel()
	}
	q.mu.Unlock()
	q.running.Wait()
}
