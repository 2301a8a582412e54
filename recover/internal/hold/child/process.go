package child

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/internal/sys/reexec"
)

// A child that is stopped would keep applications waiting with no limit. So it is asked for a sign of life, and killed without one.
// Pings are counted rather than time, so that a pause of the monitor's is not held against it.
const pingEvery, mostUnanswered = 5 * time.Second, 3

// Process is a running child.
type Process struct {
	// Kill lets go of every connection. It does not wait, since a thread that waits for a hung daemon may outlive it.
	Kill func()

	gone   chan struct{}
	unsent pace.Signal
	// unanswered counts the pings since the last report.
	unanswered atomic.Int32

	mu    sync.Mutex
	queue []Command
}

// Start calls report for each report, in order, and then ended once.
func Start(report func(Report), ended func()) (*Process, error) {
	// Go's signal for preemption would interrupt its calls, and some daemons then fail them.
	cmd := reexec.Hold.Command("GODEBUG=asyncpreemptoff=1")
	input, errIn := cmd.StdinPipe()
	output, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
		return nil, fmt.Errorf("starting the process that holds connections: %w", err)
	}
	p := &Process{gone: make(chan struct{}), unsent: pace.NewSignal()}
	p.Kill = sync.OnceFunc(func() {
		close(p.gone)
		_ = cmd.Process.Kill()
		_ = input.Close()
		_ = output.Close()
	})
	go p.send(input)
	go p.ping()
	go func() {
		for decoder := gob.NewDecoder(output); ; p.unanswered.Store(0) {
			var r Report
			if decoder.Decode(&r) != nil {
				break
			} else if r.ID != 0 {
				report(r)
			}
		}
		p.Kill()
		ended()
		_ = cmd.Wait()
	}()
	return p, nil
}

// Send does not wait.
func (p *Process) Send(c Command) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = append(p.queue, c)
	p.unsent.Send()
}

func (p *Process) ping() {
	for p.unanswered.Add(1) <= mostUnanswered {
		p.Send(Command{Op: ping})
		select {
		case <-p.gone:
			return
		case <-time.After(pingEvery):
		}
	}
	p.Kill()
}

func (p *Process) send(to io.Writer) {
	for encoder := gob.NewEncoder(to); ; {
		select {
		case <-p.gone:
			return
		case <-p.unsent:
		}
		p.mu.Lock()
		commands := p.queue
		p.queue = nil
		p.mu.Unlock()
		for _, c := range commands {
			if encoder.Encode(c) != nil {
				p.Kill()
			}
		}
	}
}
