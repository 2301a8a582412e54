package monitor

import (
	"context"
	"errors"
	"sync"
)

// Service is a part of the daemon.
type Service struct {
	// Run blocks until its context ends. An error stops the daemon.
	Run func(ctx context.Context) error
	// Started, if not nil, is closed when the service is ready for the next stage.
	Started <-chan struct{}
}

// Loop makes a Service of a function that cannot fail.
func Loop(run func(context.Context), started <-chan struct{}) Service {
	return Service{Run: func(ctx context.Context) error { run(ctx); return nil }, Started: started}
}

// RunStages starts the stages in order, calls started, and when ctx ends stops
// them in reverse. So a repair that is being finished still has its probe and
// its driver's connection.
func RunStages(ctx context.Context, started func(), stages ...[]Service) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var mu sync.Mutex
	var failures []error
	var run func(stages [][]Service)
	run = func(stages [][]Service) {
		if len(stages) == 0 {
			started()
			<-ctx.Done()
			return
		}
		stageCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		for _, s := range stages[0] {
			running.Go(func() {
				if err := s.Run(stageCtx); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, err)
					fail(err)
				}
			})
		}
		for _, s := range stages[0] {
			if s.Started == nil {
				continue
			}
			select {
			case <-s.Started:
			case <-ctx.Done():
				return
			}
		}
		run(stages[1:])
	}
	run(stages)
	return errors.Join(failures...)
}
