package sandbox

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stopGrace is how long the program may take to end after a signal.
	stopGrace = 3 * time.Second
	tick      = 200 * time.Millisecond
)

// runInit is PID 1 of the sandbox. It outlives the program to clean up after it.
func runInit() int {
	signals := stopSignals()
	tmp, err := isolate()
	if err != nil {
		warn(err)
		return exitNoSandbox
	}
	defer removeTemp(tmp)
	cgroup := makeCgroup()
	defer removeCgroup(cgroup)
	defer removeMemoryCaps(tmp)
	inherited := fuseMounts()

	cmd, err := self(stageInside)
	if err == nil {
		cmd.Env = append(cmd.Env, "TMPDIR="+tmp, cgroupEnv+"="+cgroup)
		err = cmd.Start()
	}
	if err != nil {
		warn(fmt.Errorf("starting the program: %w", err))
		return 1
	}
	code, ended, empty := reap(cmd.Process.Pid)

	var graceOver <-chan time.Time
	for running := true; running; {
		select {
		case sig := <-signals:
			_ = cmd.Process.Signal(sig)
			if graceOver == nil {
				graceOver = time.After(stopGrace)
			}
		case <-time.After(tick):
			running = !dying(cmd.Process.Pid)
		case <-graceOver:
			running = false
		case <-ended:
			running = false
		}
	}
	for {
		_ = unix.Kill(-1, unix.SIGKILL) // From PID 1, this means the rest of the sandbox.
		select {
		case <-empty:
			return *code
		case <-time.After(tick):
			abortFUSE(inherited, tmp)
		}
	}
}

// reap collects every child and orphan. Once ended is closed, code is the
// status of the program; empty is closed when no process is left.
func reap(program int) (code *int, ended, empty chan struct{}) {
	code, ended, empty = new(int), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(empty)
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
			if errors.Is(err, syscall.ECHILD) {
				return
			}
			if pid == program {
				*code, program = exitCode(status), 0
				close(ended)
			}
		}
	}()
	return code, ended, empty
}

// dyingStatus matches a main thread that has ended, or has SIGKILL pending.
var dyingStatus = regexp.MustCompile(`(?m)^(State:\s+Z|SigPnd:\s+\w+[13579bdf]\w\w$)`)

// dying reports whether a process is trying to exit. One with a thread in a
// hung FUSE request gets no further, and wait does not report it.
func dying(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && dyingStatus.Match(status)
}
