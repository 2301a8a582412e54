package probechild

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	checkEvery   = time.Second
	aliveTimeout = 3 * time.Second
)

// Prober keeps one child for all calls that can reach a server, and replaces it when it dies.
type Prober struct {
	// Events is told when no child can be started, and when one can again.
	Events event.Sink

	mu       sync.Mutex
	child    *child
	degraded bool
	closed   bool
}

// Probe is a watcher.ProbeFunc.
func (p *Prober) Probe(target watcher.Target, released func()) (usage watcher.Usage, err error) {
	for range 2 { // the second time with a new child
		var c *child
		if c, err = p.current(); err != nil {
			// Not wrapped: an errno of ours must not read as the mount's.
			return usage, errors.New(err.Error())
		}
		if usage, err = c.ask(target, released); !errors.Is(err, errGone) {
			break
		}
	}
	return usage, err
}

func (p *Prober) current() (*child, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errGone
	}
	if p.child != nil {
		select {
		case <-p.child.gone:
		default:
			return p.child, nil
		}
	}
	c, err := start()
	if err != nil && !p.degraded {
		p.Events.Emit(event.WatchDegraded{Source: event.SourceProbe, Error: err.Error()})
	} else if err == nil && p.degraded {
		p.Events.Emit(event.WatchRestored{Source: event.SourceProbe})
	}
	p.child, p.degraded = c, err != nil
	return c, err
}

// Run keeps a child ready until ctx ends, and then kills it without waiting.
func (p *Prober) Run(ctx context.Context) {
	defer escape()
	defer p.close()
	defer context.AfterFunc(ctx, p.close)()
	for {
		if c, err := p.current(); err == nil {
			c.checkAlive(aliveTimeout)
		}
		if !pace.Sleep(ctx, checkEvery) {
			return
		}
	}
}

func (p *Prober) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.child != nil {
		p.child.kill()
	}
}
