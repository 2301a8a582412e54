package watcher

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/inflight"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// DefaultProbeTimeout is used where NewProber is given zero.
const DefaultProbeTimeout = 5 * time.Second

// Prober runs probes so that they cannot hang their caller, and so that a hung
// mount costs one thread however often it is asked about.
type Prober struct {
	probe       ProbeFunc
	timeout     time.Duration
	outstanding inflight.Group[Target, Result]
}

// Result is the outcome of a probe. The mount is well if Err is nil. An Err
// with no Reason means that nothing was learnt.
type Result struct {
	Reason event.Reason
	Err    error
	Usage  Usage
	// Began is when the server was asked, which for a hang may be long ago. Neither
	// it nor Took counts the time for which this process was stopped.
	Began time.Time
	Took  time.Duration
}

// Dead reports whether the mount will never work again, so that no write can be pending on it.
func (r Result) Dead() bool { return r.Reason == event.Disconnected || r.Reason == event.Stale }

// Hooks tell a caller about its probe. Each may be nil.
type Hooks struct {
	// Released is called once, when the probe no longer keeps the mount busy.
	Released func()
	// Late is called when a probe that was found Unresponsive returns after all.
	Late func(took time.Duration)
	// LateResult is called at the same time, with what that probe found.
	LateResult func(Result)
}

// NewProber returns a Prober that calls probe, or Probe if that is nil.
func NewProber(probe ProbeFunc, timeout time.Duration) *Prober {
	if probe == nil {
		probe = Probe
	}
	if timeout <= 0 {
		timeout = DefaultProbeTimeout
	}
	return &Prober{probe: probe, timeout: timeout}
}

// Probe returns within the timeout. If the target's last probe is still
// outstanding it starts no other, and returns at once if that one is overdue.
func (p *Prober) Probe(ctx context.Context, target Target, hooks Hooks) Result {
	released := func() {}
	if hooks.Released != nil {
		released = sync.OnceFunc(hooks.Released)
	}
	call, finish := p.outstanding.Join(target, p.timeout)
	if finish == nil {
		released()
	} else {
		go func() { // it ends with the call, which no context can cut short
			usage, err := p.probe(target, released)
			released()
			result := Result{Reason: reasonFor(err), Err: err, Usage: usage}
			result.Began, result.Took = call.Age()
			if finish(result); result.Took >= p.timeout {
				hooks.late(result)
			}
		}()
	}
	if result, finished := call.Wait(ctx); finished {
		return result
	}
	began, took := call.Age()
	if ctx.Err() != nil {
		return Result{Err: context.Cause(ctx), Began: began}
	}
	return Result{Reason: event.Unresponsive, Err: fmt.Errorf("no answer within %v", p.timeout), Began: began, Took: took}
}

func (h Hooks) late(result Result) {
	if h.Late != nil {
		h.Late(result.Took)
	}
	if h.LateResult != nil {
		h.LateResult(result)
	}
}

// reasonFor names what an error says of the mount. One that may be ours, such as
// EMFILE, or that is not listed here, has no reason: the volume is then Unknown.
func reasonFor(err error) event.Reason {
	if errors.Is(err, ErrDeleted) {
		return event.Deleted
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOTCONN, unix.ECONNABORTED, unix.ESHUTDOWN: // the last from a blocklisted CephFS client
		return event.Disconnected
	case unix.ESTALE:
		return event.Stale
	case unix.EHOSTDOWN, unix.ETIMEDOUT, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.ECONNREFUSED, unix.ECONNRESET:
		return event.Unreachable
	case unix.EIO:
		return event.IOError
	case unix.EACCES, unix.EPERM, unix.EKEYEXPIRED, unix.ENOKEY: // the last two from Kerberos
		return event.AccessDenied
	default:
		return ""
	}
}
