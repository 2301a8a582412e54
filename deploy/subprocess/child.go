package subprocess

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// afterKill is how long a killed child, and the end of its log, are waited for.
const afterKill = time.Second

// runChild runs the monitor once, and always returns why it ended.
func runChild(ctx context.Context, opts Options, started func()) error {
	if ctx.Err() != nil {
		return fmt.Errorf("starting %s: %w", opts.Path, context.Cause(ctx))
	}
	cmd := exec.Command(opts.Path, slices.Concat([]string{"run"}, opts.Args, []string{"--subprocess", "--logging-format=json"})...)
	// The kernel closes the pipe to standard input when we die, unless a thread of
	// ours is stuck in a hung mount. The signal covers that case.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	log, childsEnd, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("starting %s: %w", opts.Path, err)
	}
	defer log.Close()
	cmd.Stderr = childsEnd
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	_ = childsEnd.Close()
	if err != nil {
		return fmt.Errorf("starting %s: %w", opts.Path, err)
	}

	lastLine, ended := make(chan []byte, 1), make(chan string, 1)
	go func() { lastLine <- readLog(log, opts, started) }()
	go func() {
		_ = cmd.Wait() // ProcessState has the result
		ended <- cmd.ProcessState.String()
	}()
	var state string
	select {
	case state = <-ended:
	case <-ctx.Done():
		_ = input.Close()
		state = stop(cmd.Process, ended, opts.StopTimeout)
	}
	// The log has no end while a stuck process holds it.
	_ = log.SetReadDeadline(time.Now().Add(afterKill))
	last := <-lastLine
	if ctx.Err() != nil {
		return fmt.Errorf("running %s: %w", opts.Path, context.Cause(ctx))
	}
	return fmt.Errorf("%s ended (%s); its last line: %s", opts.Path, state, last)
}

// stop waits for a child that has been asked to end, and kills one that does not.
func stop(child *os.Process, ended <-chan string, timeout time.Duration) (state string) {
	for _, wait := range []time.Duration{timeout, afterKill} {
		select {
		case state := <-ended:
			return state
		case <-time.After(wait):
			_ = child.Kill()
		}
	}
	return "stuck"
}

// readLog passes the log on, and returns its last line. A line that holds no
// known event, as from a newer monitor, is only logged.
func readLog(log io.Reader, opts Options, started func()) (last []byte) {
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			last = bytes.TrimSpace(line)
			_, _ = opts.Log.Write(line) // it neither fails nor waits
		}
		if e, err := event.Parse(line); err == nil {
			opts.Events.Emit(e)
			if _, ok := e.(event.MonitorStarted); ok {
				started()
			}
		}
		if err != nil {
			return last
		}
	}
}
