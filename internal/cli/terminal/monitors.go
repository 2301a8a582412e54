package terminal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/report"
)

// running is a monitor with its status.
type running = control.Answer[report.Status]

// findMonitors returns those that answer, oldest first, and the sockets of those
// that do not, of which it warns. Having none that answers is an error.
func (t Terminal) findMonitors(ctx context.Context, stateDir string) (monitors []running, silent []string, err error) {
	answers, err := control.Statuses(ctx, stateDir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, nil, advise(err)
	}
	for _, a := range answers {
		if a.Err == nil {
			monitors = append(monitors, a)
			continue
		}
		silent = append(silent, a.Monitor.Socket())
		t.warnf("%v", a.Err)
	}
	if len(monitors) == 0 {
		return nil, nil, fmt.Errorf(`no monitor answers in %s; give the monitor's --state-dir, or use "csi-medic check", which needs none`, stateDir)
	}
	slices.SortFunc(monitors, func(a, b running) int { return a.Reply.Started.Compare(b.Reply.Started) })
	shareNames(monitors)
	return monitors, silent, nil
}

// shareNames gives a sidecar's pods the names that the DaemonSet knows.
func shareNames(monitors []running) {
	var statuses []report.Status
	for _, m := range monitors {
		statuses = append(statuses, m.Reply)
	}
	names := report.NamesKnownTo(statuses)
	for _, status := range statuses {
		for i, v := range status.Volumes {
			status.Volumes[i] = v.Named(names)
		}
	}
}

func advise(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run this as root", err)
	}
	return err
}
