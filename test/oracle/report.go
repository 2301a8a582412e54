package oracle

import (
	"encoding/json"
	"fmt"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// report is all that the monitor says of one volume.
type report struct {
	// From the log.
	outage        string                 // the open one
	restartNeeded map[string]event.Cause // by pod UID
	causes        []event.Cause          // given for the open outage
	saidUnknown   bool                   // since the last outage began; no event says when that ends

	status status
}

// status is the part of a volume's entry in "status -o json" that is compared.
type status struct {
	Handle    string           `json:"handle"`
	Condition volume.Condition `json:"condition"`
	Outage    string           `json:"outage"`
	Cause     event.Cause      `json:"cause"`
}

func readReports(n *node.Node, m *node.Monitor, apps applications) (map[*node.Volume]report, error) {
	statuses, err := readStatus(n, m)
	if err != nil {
		return nil, err
	}
	entries := m.Entries()
	reports := map[*node.Volume]report{}
	for _, app := range apps {
		r := report{status: statuses[app.Volume.Handle], restartNeeded: map[string]event.Cause{}}
		for _, entry := range entries {
			if app.Volume.Match(entry.Event) {
				r.apply(entry.Event)
			}
		}
		reports[app.Volume] = r
	}
	return reports, nil
}

// apply pairs events as docs/events.md tells a reader of the log to.
func (r *report) apply(e event.Event) {
	switch e := e.(type) {
	case event.VolumeUnhealthy:
		r.outage, r.causes, r.saidUnknown = e.Outage, nil, false
	case event.RepairSkipped:
		r.causes = append(r.causes, e.Cause)
	case event.RemountFailed:
		r.causes = append(r.causes, event.AttemptsFail)
	case event.VolumeRecovered:
		r.closeOutage(e.Outage)
	case event.VolumeRemoved:
		r.closeOutage(e.Outage)
	case event.VolumeUnknown:
		r.saidUnknown = true
	case event.PodRestartNeeded:
		r.restartNeeded[e.Pods[0]] = e.Cause
	case event.PodRecovered:
		delete(r.restartNeeded, e.Pods[0])
	case event.PodRemoved:
		delete(r.restartNeeded, e.Pods[0])
	}
}

func (r *report) closeOutage(outage string) {
	if r.outage == outage {
		r.outage = ""
	}
}

// readStatus returns the monitor's volumes by handle.
func readStatus(n *node.Node, m *node.Monitor) (map[string]status, error) {
	output, err := n.Command("status", "-o", "json").Output()
	if err != nil {
		return nil, fmt.Errorf("running status: %w", err)
	}
	var reply struct {
		Monitors []struct {
			PID     int      `json:"pid"`
			Volumes []status `json:"volumes"`
		} `json:"monitors"`
	}
	if err := json.Unmarshal(output, &reply); err != nil {
		return nil, fmt.Errorf("reading the output of status: %w", err)
	}
	for _, monitor := range reply.Monitors {
		if monitor.PID != m.PID() {
			continue
		}
		statuses := map[string]status{}
		for _, s := range monitor.Volumes {
			statuses[s.Handle] = s
		}
		return statuses, nil
	}
	return nil, fmt.Errorf("status does not show monitor %d", m.PID())
}
