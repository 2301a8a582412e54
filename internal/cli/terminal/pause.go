package terminal

import (
	"context"
	"fmt"
	"os"

	"github.com/csi-medic/csi-medic/internal/cli/control"
	"github.com/csi-medic/csi-medic/internal/pause"
)

// SetPause switches the node's emergency stop. It sets the file itself, so that
// the stop holds whether or not a monitor answers.
func (t Terminal) SetPause(ctx context.Context, stateDir string, on bool) error {
	// It is not made here: a stop in the wrong directory would stop nothing.
	if _, err := os.Stat(stateDir); err != nil {
		return advise(fmt.Errorf("finding the monitors' --state-dir: %w", err))
	}
	if err := (pause.Switch{StateDir: stateDir}).Set(on); err != nil {
		return advise(fmt.Errorf(`switching the emergency stop, as "paused" in the configuration also does: %w`, err))
	}
	if on {
		t.printf(`Paused: no repair or eviction starts on this node until "csi-medic resume" or a reboot. Reporting goes on.`)
	} else {
		t.printf("Resumed.")
	}
	answers, err := control.AnnouncePause(ctx, stateDir)
	if err != nil {
		t.warnf("the monitors were not told, and will notice by themselves: %v", err)
	} else if len(answers) == 0 {
		t.warnf("no monitor is running in %s; this holds for any that starts there", stateDir)
	}
	for _, a := range answers {
		if a.Err != nil {
			t.warnf("%v; it will notice by itself", a.Err)
		} else if a.Reply.Paused && !on {
			t.warnf(`the monitor at %s stays paused, since its configuration file says "paused: true"`, a.Monitor.Socket())
		}
	}
	return nil
}
