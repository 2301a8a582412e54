package report

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func noOthers() []Status { return nil }

func TestSummaryNamesOnlyThePodsThatFailAndHoldsNoFreeText(t *testing.T) {
	const private = "/home/alice"
	dead := broken("dead")
	dead.Health = volume.Health{Reason: event.Disconnected, Error: private}
	dead.Mounts = []volume.Mount{{Path: "/a", Pod: volume.Pod{UID: "hit"}, Health: dead.Health}, {Path: "/b", Pod: volume.Pod{UID: "spared"}}}
	held, coping := impaired("held"), impaired("coping")
	held.Mounts = append(held.Mounts[2:], volume.Mount{Pod: volume.Pod{UID: "well"}})
	held.Mounts[0].Pod.Fault.Detail = private
	coping.Mounts = coping.Mounts[3:]
	coping.Mounts[0].Pod.Fault.Ignored = true
	b := newBed(dead, held, coping, volume.Volume{Condition: volume.Healthy})
	b.progress.Cause, b.progress.Detail = event.AttemptsFail, private
	b.emit(event.WatchDegraded{Source: event.SourceProbe, Path: private, Error: private})
	b.emit(event.ConfigRejected{Error: private})

	got := Summarize(b.board.Status(), noOthers)
	assert.Equal(t, summary.Node{
		Name: "n", Zone: "z", Volumes: 4, ConfigRejected: true, Degraded: []event.Source{event.SourceProbe}, ProvidersDown: []string{"vault"},
		Troubled: []summary.Volume{{
			Driver: "d", Handle: "dead", Condition: summary.Unhealthy, Reason: event.Disconnected, Cause: event.AttemptsFail, Attempts: 3,
			Pods: []summary.Pod{{User: summary.User{UID: "hit"}, InOutage: true}},
		}, {
			Driver: "d", Handle: "held", Condition: summary.Impaired,
			Pods: []summary.Pod{{User: summary.User{UID: "db"}, Fault: event.OpenFiles, RestartNeeded: true}, {User: summary.User{UID: "recent"}, Fault: event.OpenFiles}},
		}},
	}, got)
	text, err := json.Marshal(got)
	require.NoError(t, err)
	assert.NotContains(t, string(text), private)
	assert.EqualValues(t, volume.Unknown, summary.Unknown)
}

func TestSummaryTakesTheCauseFromTheMonitorThatRepairs(t *testing.T) {
	daemonSet, sidecar := newBed(broken("v")), newBed(broken("v"))
	daemonSet.progress.Cause, sidecar.progress.Cause = event.ReportOnly, event.ServerDown
	all := func() []Status { return []Status{daemonSet.board.Status(), sidecar.board.Status()} }
	assert.Equal(t, event.ServerDown, Summarize(daemonSet.board.Status(), all).Troubled[0].Cause)
	assert.Equal(t, event.ReportOnly, Summarize(daemonSet.board.Status(), noOthers).Troubled[0].Cause)
}

func TestNoSummaryIsServedBeforeTheVolumesAreKnown(t *testing.T) {
	endpoint := Endpoint{summarize: func(context.Context) summary.Node { return summary.Node{} }}
	code := func() int {
		reply := httptest.NewRecorder()
		endpoint.serveSummary()(reply, httptest.NewRequest(http.MethodGet, summary.Path, nil))
		return reply.Code
	}
	assert.Equal(t, http.StatusServiceUnavailable, code())
	endpoint.Observe(event.MonitorStarted{})
	assert.Equal(t, http.StatusOK, code())
}

func TestSummaryNamesAProviderWhoseOldSocketIsNotServed(t *testing.T) {
	status := Status{OldSockets: []providers.OldSocket{{Provider: "cured", Served: true}, {Provider: "vault", Path: "/a"}, {Provider: "vault", Path: "/b"}}}
	assert.Equal(t, summary.Node{ProvidersMoved: []string{"vault"}}, Summarize(status, noOthers))
}
