package clients

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const providerHealthTimeout = 5 * time.Second

// providerHealth checks cached providers with their Version call.
type providerHealth struct {
	cache   *Cache
	timeout time.Duration
}

// CheckHealth calls Version on each cached provider every interval, until ctx
// ends or the cache is closed. It is for a driver that decides on health checks
// after it has made the cache, and works with or without Run.
//
// A provider that fails loses its connection, and any other socket of its name
// is preferred. Its calls in flight are cut only if it gave no answer at all.
// One that does not implement Version passes. CheckHealth fails at once for a
// cache of drivers, or for an interval that is not positive.
func (c *Cache) CheckHealth(ctx context.Context, interval time.Duration) error {
	switch {
	case c.health == nil:
		return errors.New("only providers have a health check")
	case interval <= 0:
		return fmt.Errorf("the interval between health checks is %v; it must be positive", interval)
	}
	c.health.run(ctx, interval)
	return nil
}

func (h *providerHealth) run(ctx context.Context, interval time.Duration) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.cache.life.Done():
			return
		case <-tick.C:
			h.checkAll()
		}
	}
}

// checkAll starts a check of each cached connection that has none under way.
// It waits for none, so a hung provider does not delay even the next round.
func (h *providerHealth) checkAll() {
	c := h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if conn := e.conn; conn != nil && conn.checking.CompareAndSwap(false, true) {
			c.spawn(func() {
				defer conn.checking.Store(false)
				h.record(e, conn, h.check(conn))
			})
		}
	}
}

func (h *providerHealth) check(conn *connection) error {
	ctx, cancel := awake.WithTimeout(conn.evicted, h.timeout)
	defer cancel()
	_, err := v1alpha1.NewCSIDriverProviderClient(conn.grpc).Version(ctx, &v1alpha1.VersionRequest{Version: "v1alpha1"})
	if status.Code(err) == codes.Unimplemented {
		return nil
	}
	// The clock decides, not the code: a provider may pass on its backend's DeadlineExceeded.
	if deadline, _ := ctx.Deadline(); err != nil && !time.Now().Before(deadline) {
		return unansweredError{err}
	}
	return err
}

// unansweredError is a check that timed out. Any other failure is an answer, and so proof of life.
type unansweredError struct{ error }

func (h *providerHealth) record(e *entry, conn *connection, err error) {
	c := h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case e.conn != conn || c.life.Err() != nil:
		// The result says nothing about the connection that is cached now.
	case err == nil:
		if e.state == stateUnhealthy {
			c.markUp(e)
		}
	case conn.broken():
		c.evict(e, event.ConnectionLost)
		c.retry(e)
	default:
		news := e.state != stateUnhealthy
		if news {
			c.events.Emit(event.ProviderUnhealthy{Provider: e.subject(), Error: err.Error()})
		}
		c.evict(e, event.HealthCheckFailed)
		if errors.As(err, &unansweredError{}) {
			conn.cut()
		}
		if news {
			c.setState(e, stateUnhealthy)
		}
		e.suspect = conn.socket
		c.requestScan(e)
	}
}
