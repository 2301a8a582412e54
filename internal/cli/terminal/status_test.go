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
	assert.Equal(t, `Monitor v1 on n1: process 7, up 3d, repairs efs
Degraded: fuse: too many open files

VOLUME   DRIVER   CONDITION   REASON         SINCE   PODS          ATTEMPTS   NEXT RETRY   NOTE
fs-2     efs      Unhealthy   Unresponsive   6m      shop/web +1   4          in 30s       stalled; ServerDown: no answer
fs-1     efs      Healthy     -              3h      uid           0          -            on alternative 1 10.0.2.5:2049
`, out.String())
}

// troubledVolumes has one of each condition but Unhealthy.
func troubledVolumes(now time.Time) []volume.Volume {
	id := func(handle string) volume.ID { return volume.ID{Driver: "s3", Handle: handle} }
	return []volume.Volume{
		{ID: id("well"), Condition: volume.Healthy, Since: now},
		{ID: id("odd"), Condition: volume.Unknown, Since: now, Health: volume.Health{Error: "probe refused"}, Mounts: []volume.Mount{{Pod: volume.Pod{UID: "c"}}}},
		{ID: id("data"), Condition: volume.Impaired, Since: now, Mounts: []volume.Mount{
			{Pod: volume.Pod{UID: "a", Names: volume.Names{Namespace: "shop", Name: "db"}, Fault: volume.PodFault{
				Cause: event.OpenFiles, Detail: "sql\x1b[2J\n holds /data/db", Since: now.Add(-time.Minute), RestartNeeded: true,
			}}},
			{Pod: volume.Pod{UID: "b", Fault: volume.PodFault{Cause: event.OpenFiles, Detail: "nginx holds /data/log", Since: now}}},
		}},
	}
}

func TestStatusShowsPodFaultsAndWhyAVolumeIsUnknown(t *testing.T) {
	now := time.Now()
	var volumes []report.VolumeStatus
	for _, v := range troubledVolumes(now) {
		volumes = append(volumes, report.DescribeVolume(v))
	}
	var out strings.Builder
	Terminal{Out: &out}.showVolumes(volumes, now)
	assert.Equal(t, `
VOLUME   DRIVER   CONDITION   REASON   SINCE   PODS         ATTEMPTS   NEXT RETRY   NOTE
data     s3       Impaired    -        0s      shop/db +1   0          -            -
odd      s3       Unknown     -        0s      c            0          -            probe refused
well     s3       Healthy     -        0s      -            0          -            -

POD       VOLUME   CAUSE       SINCE   RESTART   DETAIL
shop/db   data     OpenFiles   60s     needed    sql\x1b[2J\n holds /data/db
b         data     OpenFiles   0s      not yet   nginx holds /data/log
`, out.String())
}

func TestCheckLeadsWithTheWorstCondition(t *testing.T) {
	all := append(troubledVolumes(time.Now()), volume.Volume{
		ID: volume.ID{Handle: "dead"}, Condition: volume.Unhealthy, Health: volume.Health{Reason: event.Stale},
	})
	for i, want := range []struct {
		status   CheckStatus
		headline string
	}{
		{Healthy, "OK: 0 of 1 CSI volumes unhealthy"},
		{CannotTell, "UNKNOWN: 1 of 2 CSI volumes cannot be probed: odd: probe refused"},
		{Unhealthy, "IMPAIRED: 1 of 3 CSI volumes fail a pod; OpenFiles: data"},
		{Unhealthy, "UNHEALTHY: 1 of 4 CSI volumes; Stale: dead"},
	} {
		var out strings.Builder
		assert.Equal(t, want.status, Terminal{Out: &out}.Check(all[:i+1], nil))
		headline, _, _ := strings.Cut(out.String(), "\n")
		assert.Equal(t, want.headline, headline)
	}
}
