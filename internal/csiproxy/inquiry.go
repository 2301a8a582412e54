package csiproxy

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// driverPatience is how long an answer about health waits for the driver's part.
	driverPatience = 500 * time.Millisecond
	// inquiryLife is how long a question stays with the driver after that.
	inquiryLife = 2 * time.Minute
)

// inquiries keeps one of each question outstanding with the driver, which would
// otherwise lose a thread to a hung mount for each time that kubelet asks.
type inquiries struct {
	mu          sync.Mutex
	outstanding map[question]*inquiry
	running     sync.WaitGroup
}

type question struct{ method, request string }

type inquiry struct {
	began  time.Time
	cancel context.CancelFunc
	done   chan struct{}
	reply  []byte
	err    error
}

// start puts a question to the driver, unless it has that one already.
func (q *inquiries) start(ctx context.Context, key question, ask func(context.Context) ([]byte, error)) *inquiry {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := q.outstanding[key]; i != nil {
		return i
	}
	if q.outstanding == nil {
		q.outstanding = map[question]*inquiry{}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), inquiryLife)
	i := &inquiry{began: time.Now(), cancel: cancel, done: make(chan struct{})}
	q.outstanding[key] = i
	q.running.Go(func() {
		defer cancel()
		i.reply, i.err = ask(ctx)
		q.mu.Lock()
		delete(q.outstanding, key)
		q.mu.Unlock()
		close(i.done)
	})
	return i
}

// answer waits for what is left of driverPatience. A nil inquiry has no answer.
func (i *inquiry) answer(ctx context.Context) ([]byte, error) {
	if i != nil {
		patience := time.NewTimer(driverPatience - time.Since(i.began))
		defer patience.Stop()
		select {
		case <-i.done:
		case <-patience.C:
		case <-ctx.Done():
		}
		select {
		case <-i.done: // however long the caller took to come for it
			return i.reply, i.err
		default:
		}
	}
	return nil, status.Error(codes.DeadlineExceeded, "the driver did not answer in time")
}

func (q *inquiries) stop() {
	q.mu.Lock()
	for _, i := range q.outstanding {
		i.cancel()
	}
	q.mu.Unlock()
	q.running.Wait()
}
