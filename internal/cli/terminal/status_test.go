package terminal

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestStatusShowsFailoverStallsAndDegradedWatches(t *testing.T) {
	now := time.Now()
	var out strings.Builder
	Terminal{Out: &out}.showMonitor(report.Status{
		Identity: report.Identity{Node: "n1", Version: "v1", PID: 7, Started: now.Add(-72 * time.Hour), Heals: []string{"efs"}},
		Degraded: []event.WatchDegraded{{Source: event.SourceFUSE, Error: "too many open files"}},
		Volumes: []report.VolumeStatus{{
			ID: volume.ID{Driver: "efs", Handle: "fs-1"}, Condition: volume.Healthy, Since: now.Add(-3 * time.Hour),
			Pods: []string{"uid"}, Alternative: 1, Address: "10.0.2.5:2049",
		}, {
			ID: volume.ID{Driver: "efs", Handle: "fs-2"}, Condition: volume.Unhealthy, Since: now.Add(-6 * time.Minute),
			Reason: event.Unresponsive, Pods: []string{"a", "b"}, PodNames: []string{"shop/web"},
			Attempts: 4, NextRetry: now.Add(30 * time.Second), Stalled: true, Cause: event.ServerDown, Detail: "no answer",
		}},
	}, now)
	assert.Equal(t, `Monitor v1 on n1: process 7, up 3d, heals efs
Degraded: fuse: too many open files

VOLUME   DRIVER   CONDITION   REASON         SINCE   PODS          ATTEMPTS   NEXT RETRY   NOTE
fs-2     efs      Unhealthy   Unresponsive   6m      shop/web +1   4          in 30s       stalled; ServerDown: no answer
fs-1     efs      Healthy     -              3h      uid           0          -            on alternative 1 10.0.2.5:2049
`, out.String())
}
