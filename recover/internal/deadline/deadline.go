// Package deadline bounds the wait for a call that may ignore its context.
package deadline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
)

// Call runs do on a goroutine of its own, which it leaves behind if ctx ends or the time is up.
// who names what is waited for, in the error.
func Call(ctx context.Context, limit time.Duration, who string, do func(context.Context) error) error {
	ctx, cancel := awake.WithTimeout(ctx, limit)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err := <-done:
		if end, _ := ctx.Deadline(); err == nil || (ctx.Err() == nil && time.Now().Before(end)) {
			return err
		}
		<-ctx.Done() // a driver's timer for the same deadline may fire before ours
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%s did not answer within %v: %w", who, limit, ctx.Err())
	}
	return errors.Join(context.Cause(ctx), ctx.Err())
}
