package terminal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/internal/report"
)

func (t Terminal) showProviders(s report.Status, now time.Time) {
	var rows, old [][]string
	for _, p := range s.Providers {
		condition := "Up"
		if !p.Up {
			condition = "Down"
		} else if slices.ContainsFunc(s.OldSockets, func(o providers.OldSocket) bool { return o.Provider == p.Name && !o.Served }) {
			condition = "Moved"
		}
		rows = append(rows, []string{p.Name, condition, display.Brief(now.Sub(p.Since)), p.Socket})
	}
	for _, o := range s.OldSockets {
		note := strings.TrimSpace("served " + o.Detail)
		if !o.Served {
			note = "a driver that was using it is stuck: " + o.Detail
		}
		old = append(old, []string{o.Provider, o.Path, note})
	}
	t.table("PROVIDER\tCONDITION\tSINCE\tSOCKET", rows)
	t.table("PROVIDER\tOLD SOCKET\tNOTE", old)
}

// Forget has every monitor on the node forget a provider.
func (t Terminal) Forget(ctx context.Context, stateDir, name string) error {
	monitors, silent, err := t.findMonitors(ctx, stateDir)
	if err != nil {
		return err
	}
	var outcomes []providers.Outcome
	var failures []string
	for _, socket := range silent {
		failures = append(failures, fmt.Sprintf("the monitor at %s was not told; try again when it answers", socket))
	}
	for _, m := range monitors {
		if reply, err := m.Monitor.Forget(ctx, name); err != nil {
			failures = append(failures, err.Error())
		} else if reply.Error != "" {
			failures = append(failures, reply.Error)
		} else {
			outcomes = append(outcomes, reply.Outcome)
		}
	}
	switch {
	case len(failures) > 0:
		return errors.New(strings.Join(slices.Compact(failures), "; "))
	case slices.Contains(outcomes, providers.OldSocketsForgotten):
		t.printf("%s is running, so only its old sockets are forgotten. A driver that still uses one is stuck until it restarts.", name)
	case slices.Contains(outcomes, providers.Forgotten):
		t.printf("%s is forgotten, and its sockets are removed. It is listed again if it ever answers.", name)
	default:
		return fmt.Errorf(`no monitor knows a provider %q; "csi-medic status" lists them`, name)
	}
	return nil
}
