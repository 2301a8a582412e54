package probechild

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/internal/sys/reexec"
	"github.com/csi-medic/csi-medic/watcher"
)

// errGone says nothing of a mount: the probe was lost with its process.
var errGone = errors.New("the probe process ended")

// child is one running probe process.
type child struct {
	gone chan struct{}
	kill func()

	// unsent is for the sender, and asked for checkAlive.
	unsent, asked pace.Signal
	// fileCalls is the socket for the calls that take or give a descriptor.
	fileCalls *net.UnixConn

	mu      sync.Mutex
	lastID  uint64
	batch   []request
	waiting map[uint64]chan reply
}

// startRelaxed starts a process whose timers may be a millisecond late. While any
// thread is in a system call, Go's runtime looks in on it every 20 µs, which would
// cost a third as much again as the probes themselves.
func startRelaxed(cmd *exec.Cmd) error {
	runtime.LockOSThread() // the child inherits the setting from this thread
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0, 0, 0)
	defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0) }() // 0 is the default
	return cmd.Start()
}

func start() (*child, error) {
	fileCalls, theirs, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("starting the probe process: %w", err)
	}
	defer theirs.Close()
	cmd := reexec.Probe.Command("GOMAXPROCS=1")
	cmd.ExtraFiles = []*os.File{theirs}
	input, errIn := cmd.StdinPipe()
	output, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, startRelaxed(cmd)); err != nil {
		_ = fileCalls.Close()
		return nil, fmt.Errorf("starting the probe process: %w", err)
	}
	c := &child{
		gone: make(chan struct{}), fileCalls: fileCalls,
		unsent: pace.NewSignal(), asked: pace.NewSignal(), waiting: map[uint64]chan reply{},
	}
	// A child with a stuck thread neither closes its pipes nor can be waited for.
	c.kill = sync.OnceFunc(func() {
		close(c.gone)
		_ = cmd.Process.Kill()
		_ = input.Close()
		_ = output.Close()
		_ = fileCalls.Close()
	})
	go c.send(gob.NewEncoder(input))
	go func() {
		c.receive(gob.NewDecoder(output))
		c.kill()
		_ = cmd.Wait()
	}()
	return c, nil
}

// send writes the requests of a poll tick together, which wakes the child once.
func (c *child) send(encoder *gob.Encoder) {
	for {
		select {
		case <-c.gone:
			return
		case <-c.unsent:
		}
		runtime.Gosched() // lets those that are ready join
		c.mu.Lock()
		batch := c.batch
		c.batch = nil
		c.mu.Unlock()
		if len(batch) > 0 && encoder.Encode(batch) != nil {
			c.kill()
		}
	}
}

func (c *child) receive(decoder *gob.Decoder) {
	for {
		var batch []reply
		if decoder.Decode(&batch) != nil {
			return
		}
		c.mu.Lock()
		for _, r := range batch {
			if replies := c.waiting[r.ID]; replies != nil {
				replies <- r
			}
		}
		c.mu.Unlock()
	}
}

func (c *child) ask(target watcher.Target, released func()) (watcher.Usage, error) {
	replies := make(chan reply, 2)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = replies
	c.batch = append(c.batch, request{ID: id, Target: target})
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.waiting, id)
	}()

	c.unsent.Send()
	c.asked.Send()
	for {
		select {
		case <-c.gone:
			return watcher.Usage{}, errGone
		case r := <-replies:
			if !r.Released {
				return r.Usage, r.err()
			}
			released()
		}
	}
}

// checkAlive kills a child that has stopped answering, lest its silence be
// taken for that of every volume. If no answer is owed, it waits until one is.
func (c *child) checkAlive(timeout time.Duration) {
	c.mu.Lock()
	idle := len(c.waiting) == 0
	c.mu.Unlock()
	if !idle {
		defer awake.AfterFunc(timeout, c.kill).Stop()
		_, _ = c.ask(watcher.Target{}, nil)
		return
	}
	select {
	case <-c.asked:
	case <-c.gone:
	}
}
