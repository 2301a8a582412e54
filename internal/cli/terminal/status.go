package terminal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// maxEvents is how many events the table shows. JSON has all that are kept.
const maxEvents = 10

// nodeStatus is the output of "status -o json".
type nodeStatus struct {
	Monitors []report.Status `json:"monitors"`
	// Unresponsive holds the sockets of monitors that did not answer.
	Unresponsive []string `json:"unresponsive,omitempty"`
}

// Status shows every monitor on the node.
func (t Terminal) Status(ctx context.Context, stateDir string, output display.Output) error {
	monitors, silent, err := t.findMonitors(ctx, stateDir)
	if err != nil {
		return err
	}
	node := nodeStatus{Unresponsive: silent}
	for _, m := range monitors {
		node.Monitors = append(node.Monitors, m.Reply)
	}
	if output == display.JSON {
		return display.PrintJSON(display.Screen(t), node)
	}
	for i, status := range node.Monitors {
		if i > 0 {
			t.printf("")
		}
		t.showMonitor(status, time.Now())
	}
	return nil
}

func (t Terminal) showMonitor(s report.Status, now time.Time) {
	role := "reports only"
	if len(s.Heals) > 0 {
		role = "repairs " + strings.Join(s.Heals, ",")
	}
	if s.Proxy != "" {
		role += ", in front of " + s.Proxy
	}
	t.printf("Monitor %s on %s: process %d, up %s, %s", s.Version, s.Node, s.PID, display.Brief(now.Sub(s.Started)), role)
	if s.Paused {
		t.printf("PAUSED: nothing is repaired or evicted")
	}
	if s.ConfigError != "" {
		t.printf("Configuration rejected: %s", s.ConfigError)
	}
	for _, watch := range s.Degraded {
		t.printf("Degraded: %s: %s", strings.TrimSpace(string(watch.Source)+" "+watch.Path), watch.Error)
	}
	if len(s.Providers)+len(s.Volumes) == 0 {
		t.printf("No providers and no volumes.")
	}

	t.showProviders(s, now)
	t.showVolumes(s.Volumes, now)
	var events [][]string
	for _, e := range s.Events[max(0, len(s.Events)-maxEvents):] {
		events = append(events, []string{display.Brief(now.Sub(e.Time)), e.Event, e.Object, e.Message})
	}
	t.table("AGE\tEVENT\tOBJECT\tMESSAGE", events)
}

func (t Terminal) showVolumes(volumes []report.VolumeStatus, now time.Time) {
	var rows [][]string
	for _, v := range worstFirst(volumes) {
		retry := ""
		if !v.NextRetry.IsZero() {
			retry = "in " + display.Brief(v.NextRetry.Sub(now))
		}
		rows = append(rows, []string{
			v.Handle, v.Driver, string(v.Condition), string(v.Reason), display.Brief(now.Sub(v.Since)),
			podsOf(v), strconv.Itoa(v.Attempts), retry, noteOn(v),
		})
	}
	t.table("VOLUME\tDRIVER\tCONDITION\tREASON\tSINCE\tPODS\tATTEMPTS\tNEXT RETRY\tNOTE", rows)
	t.showPodFaults(volumes, now)
}

func (t Terminal) showPodFaults(volumes []report.VolumeStatus, now time.Time) {
	var rows [][]string
	for _, v := range volumes {
		for _, f := range v.PodFaults {
			restart := map[bool]string{true: "needed", false: "no"}[f.RestartNeeded]
			if f.Ignored {
				restart = "ignored"
			} else if !f.RestartNeeded && f.Cause == event.OpenFiles {
				restart = "not yet"
			}
			rows = append(rows, []string{cmp.Or(f.PodName, f.Pod), v.Handle, string(f.Cause), display.Brief(now.Sub(f.Since)), restart, f.Detail})
		}
	}
	t.table("POD\tVOLUME\tCAUSE\tSINCE\tRESTART\tDETAIL", rows)
}

func worstFirst(volumes []report.VolumeStatus) []report.VolumeStatus {
	order := []volume.Condition{volume.Unhealthy, volume.Impaired, volume.Unknown, volume.Healthy}
	return slices.SortedStableFunc(slices.Values(volumes), func(a, b report.VolumeStatus) int {
		return cmp.Compare(slices.Index(order, a.Condition), slices.Index(order, b.Condition))
	})
}

// podsOf names one pod and counts the rest.
func podsOf(v report.VolumeStatus) string {
	if len(v.Pods) == 0 {
		return ""
	}
	first := v.Pods[0]
	if len(v.PodNames) > 0 {
		first = v.PodNames[0]
	}
	if len(v.Pods) > 1 {
		return fmt.Sprintf("%s +%d", first, len(v.Pods)-1)
	}
	return first
}

func noteOn(v report.VolumeStatus) string {
	var notes []string
	if v.Split != "" {
		notes = append(notes, "split: "+v.Split)
	} else if v.Alternative > 0 {
		notes = append(notes, strings.TrimSpace(fmt.Sprintf("on alternative %d %s", v.Alternative, v.Address)))
	}
	if v.Condition == volume.Unknown && v.Error != "" {
		notes = append(notes, v.Error)
	}
	if v.Stalled {
		notes = append(notes, "stalled")
	}
	if v.Cause != "" {
		notes = append(notes, string(v.Cause)+": "+v.Detail)
	}
	return strings.Join(append(notes, notesOnHold(v.Hold)...), "; ")
}

func notesOnHold(hold volume.Hold) (notes []string) {
	switch {
	case hold.State == volume.Held:
		notes = append(notes, "held")
	case hold.State == volume.Waiting:
		notes = append(notes, "held, and calls wait")
	case hold.Cause != "":
		notes = append(notes, fmt.Sprintf("not held (%s: %s)", hold.Cause, hold.Detail))
	}
	if hold.Serving > 0 {
		notes = append(notes, fmt.Sprintf("old connections answered: %d", hold.Serving))
	}
	return notes
}
