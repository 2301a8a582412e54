package report

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/providers"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// bed is a Board and its Metrics, over volumes that have all failed over.
type bed struct {
	volumes  []volume.Volume
	progress repair.Progress
	board    *Board
	metrics  *Metrics
}

func newBed(volumes ...volume.Volume) *bed {
	b := &bed{volumes: volumes, progress: repair.Progress{Alternative: 2, Attempts: 3}}
	b.board = NewBoard(Identity{Node: "n"}, Sources{
		Volumes:    func() []volume.Volume { return b.volumes },
		OldSockets: func() []providers.OldSocket { return nil },
		Providers:  func() []clients.Status { return []clients.Status{{Name: "vault"}} },
		Progress:   func(volume.ID) repair.Progress { return b.progress },
		Paused:     func() bool { return false },
		Zone:       func() string { return "z" },
	})
	b.metrics = NewMetrics(b.board, func() int { return 0 })
	return b
}

func (b *bed) emit(e event.Event) {
	b.board.Observe(e)
	b.metrics.Observe(e)
}

// values returns those of a gauge's series, or a zero for each of another kind.
func (b *bed) values(t *testing.T, name string) (values []float64) {
	families, err := b.metrics.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == prefix+name {
				values = append(values, m.GetGauge().GetValue())
			}
		}
	}
	return values
}

func broken(handle string) volume.Volume {
	return volume.Volume{
		ID: volume.ID{Driver: "d", Handle: handle}, Condition: volume.Unhealthy, Outage: "first", ProbeTime: time.Second,
	}
}

// impaired has two pods that need a restart, one of them at two paths, and one that still has time.
func impaired(handle string) volume.Volume {
	v := volume.Volume{ID: volume.ID{Driver: "d", Handle: handle}, Condition: volume.Impaired}
	for _, uid := range []string{"web", "web", "db", "recent"} {
		fault := volume.PodFault{Cause: event.OpenFiles, RestartNeeded: uid != "recent"}
		v.Mounts = append(v.Mounts, volume.Mount{Pod: volume.Pod{UID: uid, Fault: fault}})
	}
	return v
}

func TestPodsThatNeedARestartAreCountedUntilTheirFaultsEnd(t *testing.T) {
	b := newBed(impaired("v"))
	assert.Equal(t, []float64{2}, b.values(t, "pods_restart_needed"))
	b.volumes[0].Mounts = b.volumes[0].Mounts[3:]
	assert.Empty(t, b.values(t, "pods_restart_needed"))
}

func TestManualListsExactlyTheMetrics(t *testing.T) {
	v := broken("v")
	v.Mounts = []volume.Mount{{Pod: volume.Pod{UID: "web", Names: volume.Names{Namespace: "shop", Name: "web"}}}}
	b := newBed(v, impaired("w"))
	b.metrics.Checked(v)
	b.progress.Stalled, b.progress.Outage = true, v.Outage
	for _, e := range event.Catalogue() {
		b.emit(e)
	}
	manual, err := os.ReadFile("../../docs/metrics.md")
	require.NoError(t, err)
	var documented, served []string
	for line := range strings.Lines(strings.ReplaceAll(string(manual), "`", "")) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| "+prefix) {
			labels := strings.Fields(strings.ReplaceAll(cells[3], ",", "") + " node")
			documented = append(documented, fmt.Sprint(strings.Fields(cells[1]+cells[2]), slices.Sorted(slices.Values(labels))))
		}
	}
	families, err := b.metrics.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		var labels []string
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		if strings.HasPrefix(family.GetName(), prefix) {
			served = append(served, fmt.Sprint([]string{family.GetName(), strings.ToLower(family.GetType().String())}, labels))
		}
	}
	assert.ElementsMatch(t, served, documented)
}

func TestLabelsAreBoundedAndKeepVolumesApart(t *testing.T) {
	long := strings.Repeat("é", 4096)
	b := newBed(broken(long+"a"), broken(long+"b"), broken("\xff"), broken("\xfe"))
	assert.Len(t, b.values(t, "volume_condition"), 4)
	assert.LessOrEqual(t, len(label(long)), maxLabel)
	for i := range 10 * maxNames {
		b.emit(event.VolumeUnhealthy{Volume: event.Volume{Driver: fmt.Sprint(i), Handle: fmt.Sprint(i)}})
		b.emit(event.ClientEvicted{Provider: event.Provider{Name: fmt.Sprint(i)}})
	}
	assert.Len(t, b.values(t, "outages_total"), maxNames+1)
	assert.Len(t, b.values(t, "client_evictions_total"), maxNames+1)
	assert.Len(t, b.board.Status().Events, maxRecent)
}

func TestStallBelongsToItsOutage(t *testing.T) {
	b := newBed(broken("v"))
	assert.Empty(t, b.values(t, "volume_stalled"))
	b.progress.Stalled, b.progress.Outage = true, "first"
	assert.Equal(t, []float64{1}, b.values(t, "volume_stalled"))
	b.volumes[0].Outage = "second"
	assert.Empty(t, b.values(t, "volume_stalled"))

	b.volumes[0].Condition = volume.Healthy
	assert.Zero(t, b.board.Status().Volumes[0].Attempts)
	assert.Equal(t, []float64{2}, b.values(t, "volume_failover_alternative"), "it outlasts the outage")
}

func TestDegradedWatchesAreCountedUntilRestored(t *testing.T) {
	b := newBed()
	for _, path := range []string{"/a", "/b", "/a"} {
		b.emit(event.WatchDegraded{Source: event.SourceDirectory, Path: path})
	}
	assert.Equal(t, 2.0, slices.Max(b.values(t, "watches_degraded")))
	b.emit(event.WatchRestored{Source: event.SourceDirectory, Path: "/a"})
	assert.Equal(t, []event.WatchDegraded{{Source: event.SourceDirectory, Path: "/b"}}, b.board.Status().Degraded)
}

func TestEndpointIsNotReadyBeforeMonitorStarted(t *testing.T) {
	var endpoint Endpoint
	code := func() int {
		reply := httptest.NewRecorder()
		endpoint.serveReady(reply, nil)
		return reply.Code
	}
	endpoint.Observe(event.ProviderFound{})
	assert.Equal(t, http.StatusServiceUnavailable, code())
	endpoint.Observe(event.MonitorStarted{})
	assert.Equal(t, http.StatusOK, code())
}
