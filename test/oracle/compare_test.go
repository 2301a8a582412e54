package oracle

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestReportIsComparedInBothDirections(t *testing.T) {
	ofA := event.Volume{Outage: "one", Pods: []string{"a"}}
	opened, closed := event.VolumeUnhealthy{Volume: ofA}, event.VolumeRecovered{Volume: ofA}
	restartA := event.PodRestartNeeded{Volume: ofA, Cause: event.OpenFiles}
	type log = []event.Event
	for name, c := range map[string]struct {
		log       log
		condition volume.Condition
		failing   string // of the pods "a" and "b"
		want      string
	}{
		"all is well":                {nil, volume.Healthy, "", ""},
		"an outage":                  {log{opened}, volume.Unhealthy, "a", ""},
		"a repair":                   {log{opened, closed}, volume.Healthy, "", ""},
		"a pod holds the old mount":  {log{opened, closed, restartA}, volume.Impaired, "a", ""},
		"that pod lets go":           {log{opened, closed, restartA, event.PodRecovered{Volume: ofA}}, volume.Healthy, "", ""},
		"an unknown with its reason": {log{event.VolumeUnknown{}}, volume.Unknown, "a", ""},
		"an unknown that has passed": {log{event.VolumeUnknown{}}, volume.Healthy, "", ""},

		"a missed fault":           {nil, volume.Healthy, "a", "false all-clear"},
		"a repair that is none":    {log{opened, closed}, volume.Healthy, "b", "false all-clear"},
		"the wrong pod is named":   {log{restartA}, volume.Impaired, "b", "false all-clear"},
		"an outage is left open":   {log{opened}, volume.Unhealthy, "", "false alarm"},
		"another outage is closed": {log{opened, event.VolumeRecovered{}}, volume.Healthy, "", `the log "Unhealthy"`},
		"a needless restart":       {log{restartA}, volume.Impaired, "", "its application works"},
		"a pod that has left":      {log{event.PodRestartNeeded{Volume: event.Volume{Pods: []string{"c"}}}}, volume.Impaired, "", "it is gone"},
		"a needless unknown":       {log{event.VolumeUnknown{}}, volume.Unknown, "", "false alarm"},
		"a silent unknown":         {nil, volume.Unknown, "a", `status says "Unknown"`},
		"status hides a pod":       {log{restartA}, volume.Healthy, "a", `the log "Impaired"`},
		"status lacks the volume":  {nil, "", "", `status says ""`},
		"status has an old outage": {log{event.VolumeUnhealthy{Volume: event.Volume{Outage: "two"}}}, volume.Unhealthy, "a", "names outage"},
	} {
		t.Run(name, func(t *testing.T) {
			r := report{restartNeeded: map[string]event.Cause{}, status: status{Condition: c.condition, Outage: "one", Cause: event.HangGrace}}
			for _, e := range c.log {
				r.apply(e)
			}
			var outcomes []outcome
			for _, uid := range []string{"a", "b"} {
				o := outcome{Use: Use{Pod: &node.Pod{UID: uid}}}
				if uid == c.failing {
					o.err = unix.EIO
				}
				outcomes = append(outcomes, o)
			}
			if err := r.compare(outcomes); c.want == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.want)
			}
		})
	}
}

func TestOutageNeedsACauseThatTheLogHasGiven(t *testing.T) {
	for cause, want := range map[event.Cause]bool{event.ServerDown: true, "": false, event.PendingWrites: false, event.InProgress: false} {
		r := report{status: status{Condition: volume.Unhealthy, Outage: "one", Cause: cause}}
		r.apply(event.VolumeUnhealthy{Volume: event.Volume{Outage: "one"}})
		r.apply(event.RepairSkipped{Cause: event.ServerDown})
		assert.Equal(t, want, r.consistent() == nil, cause)
	}
}
