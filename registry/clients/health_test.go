package clients

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func (b *bed) runChecked(interval, timeout time.Duration) *Cache {
	opts := b.options()
	opts.HealthInterval = interval
	c := NewProviders(opts)
	c.health.timeout = timeout
	return b.run(c)
}

func TestFailingProviderIsReportedOnceAndFoundAgain(t *testing.T) {
	b := newBed(t)
	p, listener := b.countedProvider(b.first)
	failure := status.Error(codes.Internal, "sealed")
	p.Fail(failure)
	c := b.runChecked(time.Millisecond, time.Hour)
	b.until(func() bool { return p.Calls().Version > 5 })
	b.awaitStatus(c, "vault", b.first, false)
	p.Fail(nil)
	b.awaitStatus(c, "vault", b.first, true)

	assert.Equal(t, []event.Event{
		event.ProviderFound{Provider: vaultAt(b.first)},
		event.ProviderUnhealthy{Provider: vaultAt(b.first), Error: failure.Error()},
		event.ClientEvicted{Provider: vaultAt(b.first), Cause: event.HealthCheckFailed},
		event.ProviderFound{Provider: vaultAt(b.first)},
	}, b.seen())
	b.awaitAnswers("vault", "vault")
	b.until(func() bool { return listener.open.Load() == 1 })
}

func TestHungProviderGivesWayAndFreesItsCallers(t *testing.T) {
	b := newBed(t)
	hung := b.provider(b.first)
	b.provider(b.second)
	c := b.runChecked(time.Hour, 10*time.Millisecond)
	client := b.get(c, "vault")
	result := b.mountInFlight(client, hung)
	c.health.checkAll()
	assert.Equal(t, codes.Unavailable, status.Code(<-result))
	assert.Equal(t, b.second, b.who(client))
	assert.Contains(t, b.seen(), event.ProviderMoved{Provider: vaultAt(b.second), From: b.first})
}

func TestHungCheckDelaysNobodyAndEvictsNothingWhenCancelled(t *testing.T) {
	b := newBed(t)
	hung, well := b.provider(b.first), b.provider(b.root+"/first/well.sock")
	hung.Hang()
	c := b.runChecked(time.Millisecond, time.Hour)
	b.until(func() bool { return hung.Calls().Version > 0 && well.Calls().Version > 10 })
	b.get(c, "vault")
	assert.Equal(t, 1, hung.Calls().Version)
	c.Close()
	assert.Equal(t, []string{"ProviderFound", "ProviderFound"}, b.seenNames())
}

func TestLateFailureSparesTheNewConnection(t *testing.T) {
	b := newBed(t)
	b.provider(b.second)
	c := b.runChecked(time.Hour, time.Hour)
	c.mu.Lock()
	e := c.entries["vault"]
	old := e.conn
	c.mu.Unlock()
	b.provider(b.first)
	b.awaitStatus(c, "vault", b.first, true)

	before := b.seen()
	c.health.record(e, old, errors.New("late"))
	assert.Equal(t, before, b.seen())
	assert.True(t, c.List()[0].Up)
}

func TestAnyAnswerToAHealthCheckSparesTheCallsInFlight(t *testing.T) {
	for code, up := range map[codes.Code]bool{codes.Unimplemented: true, codes.Internal: false, codes.Unavailable: false, codes.DeadlineExceeded: false} {
		t.Run(code.String(), func(t *testing.T) {
			b := newBed(t)
			p := b.provider(b.first)
			c := b.runChecked(time.Hour, time.Hour)
			result := b.mountInFlight(b.get(c, "vault"), p)
			p.FailVersion(status.Error(code, "no version"))
			c.mu.Lock()
			e := c.entries["vault"]
			conn := e.conn
			c.mu.Unlock()
			c.health.record(e, conn, c.health.check(conn))
			assert.Equal(t, up, c.List()[0].Up)
			p.Resume()
			assert.NoError(t, <-result)
		})
	}
}
