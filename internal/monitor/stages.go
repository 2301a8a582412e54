package monitor

import (
	"context"
	"errors"
	"sync"
)

// service is a part of the monitor.
type service struct {
	// run blocks until its context ends. An error stops the monitor.
	run func(ctx context.Context) error
	// started, if not nil, is closed when the service is ready for the next stage.
	started <-chan struct{}
}

// loop makes a service of a function that cannot fail.
func loop(run func(context.Context), started <-chan struct{}) service {
	return service{run: func(ctx context.Context) error { run(ctx); return nil }, started: started}
}

// runStages starts the stages in order, calls started, and when ctx ends stops
// them in reverse. So a repair that is being finished still has its probe and
// its driver's connection.
func runStages(ctx context.Context, started func(), stages ...[]service) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var mu sync.Mutex
	var failures []error
	var run func(stages [][]service)
	run = func(stages [][]service) {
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
				if err := s.run(stageCtx); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, err)
					fail(err)
				}
			})
		}
		for _, s := range stages[0] {
			if s.started == nil {
				continue
			}
			select {
			case <-s.started:
			case <-ctx.Done():
				return
			}
		}
		run(stages[1:])
	}
	run(stages)
	return errors.Join(failures...)
}
