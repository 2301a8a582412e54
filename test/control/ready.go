package control

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

const ready = "ready\n"

// Ready tells the parent that this process is at work.
func Ready() { fmt.Print(ready) }

// AwaitReady reads a child's output up to its call of Ready, and no further.
func AwaitReady(output io.Reader) error {
	line := make([]byte, len(ready))
	if n, _ := io.ReadFull(output, line); string(line[:n]) != ready {
		return errors.New("it ended before it was ready; see its standard error")
	}
	return nil
}

// Start starts cmd and waits until it calls Ready. After an error no process is left.
func Start(cmd *exec.Cmd) error {
	output, input, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("starting %s: %w", cmd, err)
	}
	defer func() { _ = output.Close() }()
	cmd.Stdout = input
	err = cmd.Start()
	_ = input.Close()
	if err != nil {
		return fmt.Errorf("starting %s: %w", cmd, err)
	}
	if err := AwaitReady(output); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return fmt.Errorf("starting %s: %w", cmd, err)
	}
	return nil
}
