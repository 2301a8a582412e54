package driver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/csi-medic/csi-medic/deploy/subprocess"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// EventsFile returns the file to which a driver with a Monitor adds the Go type of each event that it is handed.
func (c Config) EventsFile() string { return filepath.Join(c.Dir, "monitor.events") }

// startMonitor starts c.Monitor, if there is one, and returns what waits for its end.
func (c Config) startMonitor(ctx context.Context) (wait func(), err error) {
	if c.Monitor == "" {
		return func() {}, nil
	}
	events, err := os.OpenFile(c.EventsFile(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	command := strings.Fields(c.Monitor)
	monitor, err := subprocess.Start(ctx, subprocess.Options{
		Path: command[0], Args: command[1:],
		Events: func(e event.Event) { _, _ = fmt.Fprintf(events, "%T\n", e) },
	})
	if err != nil {
		_ = events.Close()
		return nil, err
	}
	return func() {
		monitor.Wait()
		_ = events.Close()
	}, nil
}
