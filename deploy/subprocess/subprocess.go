package subprocess

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"runtime"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/csi-medic/csi-medic/internal/sys/backlog"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// DefaultStopTimeout is used where Options.StopTimeout is zero.
const DefaultStopTimeout = 20 * time.Second

// The waits between restarts. A run that outlasts the longest resets them.
const (
	firstWait   = 100 * time.Millisecond
	longestWait = 10 * time.Second
)

// Options says how to run the monitor. Every field may be left out.
type Options struct {
	// Path is the program. The default is "csi-medic", looked for in PATH.
	Path string
	// Args are flags of "csi-medic run". Start adds --subprocess and --logging-format=json.
	Args []string
	// Events receives the monitor's events, in order. It must not block: Wait waits for it.
	Events event.Sink
	// Log receives each line of the monitor's log in one Write. The default is os.Stderr.
	// Nothing waits for it: if it falls behind, lines are dropped, and a LogLinesLost line counts them.
	Log io.Writer
	// Exited is told why a monitor ended, or did not start, before it is started again.
	Exited func(err error, retryIn time.Duration)
	// StopTimeout is how long the monitor may take to finish its repairs before it is killed.
	StopTimeout time.Duration
}

// Monitor is a monitor that is kept running.
type Monitor struct {
	done chan struct{}
}

// Start runs the monitor until ctx ends, and returns once it has logged
// MonitorStarted. If the first run ends before that, as with a wrong flag,
// Start returns its last words and tries no more.
func Start(ctx context.Context, opts Options) (*Monitor, error) {
	opts.Path = cmp.Or(opts.Path, "csi-medic")
	opts.StopTimeout = cmp.Or(opts.StopTimeout, DefaultStopTimeout)
	if opts.Log == nil {
		opts.Log = os.Stderr
	}
	log := unblock(opts.Log)
	opts.Log = log
	m, started := &Monitor{done: make(chan struct{})}, make(chan struct{})
	var err error
	go func() {
		defer close(m.done)
		defer log.Flush()
		// The child is signalled when the thread that started it ends, so keep that one.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err = supervise(ctx, opts, started, func(started func()) error { return runChild(ctx, opts, started) })
	}()
	select {
	case <-started:
	case <-m.done:
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

// unblock announces a loss in the monitor's own format.
func unblock(out io.Writer) (log *backlog.Writer) {
	log = backlog.NewWriter(out, func(lost int) {
		e := event.LogLinesLost{Lines: lost}
		slog.New(slog.NewJSONHandler(log, nil)).Error(e.Summary(), "event", event.Name(e), "lines", e.Lines)
	})
	return log
}

// Wait returns once the context has ended and the monitor has stopped. A driver
// keeps serving until then, so that a repair under way can be finished.
func (m *Monitor) Wait() { <-m.done }

// supervise calls run again and again, and closes started when the first run has. It fails only before that.
func supervise(ctx context.Context, opts Options, started chan<- struct{}, run func(started func()) error) error {
	retry := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstWait), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(longestWait), backoff.WithMaxElapsedTime(0))
	hasRun := false
	for {
		began := time.Now()
		err := run(func() {
			if !hasRun {
				hasRun = true
				close(started)
			}
		})
		if !hasRun {
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		if time.Since(began) > longestWait {
			retry.Reset()
		}
		wait := retry.NextBackOff()
		if opts.Exited != nil {
			opts.Exited(err, wait)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
	}
}
