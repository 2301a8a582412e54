package node

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// process is a child of the node.
type process struct {
	t     T
	cmd   *exec.Cmd
	ended chan struct{}
}

// adopt takes over a started command. Once it has ended, release is called.
func (n *Node) adopt(cmd *exec.Cmd, release func()) *process {
	p := &process{t: n.t, cmd: cmd, ended: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.processes[p] = struct{}{}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // ProcessState has the result.
		release()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.processes, p)
	}()
	return p
}

// killAll signals every child before it waits for any: one that is stuck in a
// hung volume ends only when that volume's driver does.
func (n *Node) killAll() {
	n.mu.Lock()
	all := slices.Collect(maps.Keys(n.processes))
	n.mu.Unlock()
	for _, p := range all {
		p.Signal(unix.SIGKILL)
	}
	for _, p := range all {
		if err := p.wait(); err != nil {
			n.t.Errorf("%v", err)
		}
	}
}

// PID returns the process's ID.
func (p *process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, if the process still runs, and does not wait.
func (p *process) Signal(signal unix.Signal) { _ = p.cmd.Process.Signal(signal) }

// Running reports whether the process has yet to end.
func (p *process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Kill sends SIGKILL and waits for the end.
func (p *process) Kill() {
	p.t.Helper()
	must(p.t, p.kill())
}

// Wait waits for the end and returns the exit status, which is -1 after a signal.
func (p *process) Wait() int {
	p.t.Helper()
	must(p.t, p.wait())
	return p.cmd.ProcessState.ExitCode()
}

// Threads counts the process's threads.
func (p *process) Threads() int {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.PID()))
	must(p.t, err)
	return len(entries)
}

func (p *process) kill() error {
	p.Signal(unix.SIGKILL)
	return p.wait()
}

func (p *process) wait() error {
	select {
	case <-p.ended:
		return nil
	case <-time.After(WaitLimit):
		return errors.New("gave up waiting for the end of " + p.cmd.String())
	}
}
