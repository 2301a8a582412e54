package nodecondition

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// at returns a volume of the driver "d" that has been as it is for an hour.
func at(server string, reason event.Reason) volume.Volume {
	v := kubetest.Volume(reason, "pod")
	v.ID.Driver, v.Since, v.Mounts[0].Server = "d", time.Now().Add(-time.Hour), server
	return v
}

func TestOnlyAFailureOfAllOfSeveralVolumesCounts(t *testing.T) {
	dead, well, hung := at("", event.Disconnected), at("", ""), at("a:2049", event.Unresponsive)
	young, partly, unprobed, tunnelled := dead, at("", event.Disconnected), well, at("127.0.0.1:20049", event.Unresponsive)
	young.Since, unprobed.Condition = time.Now(), volume.Unknown
	partly.Mounts = append(partly.Mounts, well.Mounts...)
	byDriver, byServer := map[group]bool{{driver, "d"}: true}, map[group]bool{{server, "a:2049"}: true}
	for name, c := range map[string]struct {
		volumes      []volume.Volume
		before, want map[group]bool
		waits        bool
	}{
		"all of a driver's":          {volumes: []volume.Volume{dead, dead, unprobed}, want: byDriver},
		"all of a server's":          {volumes: []volume.Volume{hung, hung, at("b:2049", "")}, want: byServer},
		"a tunnel is no server":      {volumes: []volume.Volume{tunnelled, tunnelled, well}},
		"one alone":                  {volumes: []volume.Volume{dead}},
		"one works":                  {volumes: []volume.Volume{dead, dead, well}},
		"one works for another pod":  {volumes: []volume.Volume{dead, dead, partly}},
		"slow ones answer":           {volumes: []volume.Volume{at("", event.Slow), at("", event.Slow)}},
		"not for long enough":        {volumes: []volume.Volume{dead, young}, waits: true},
		"the last one left":          {volumes: []volume.Volume{dead}, before: byDriver, want: byDriver},
		"silence takes nothing back": {volumes: []volume.Volume{unprobed}, before: byDriver, want: byDriver},
		"an answer does":             {volumes: []volume.Volume{dead, well}, before: byDriver},
		"none left":                  {before: byDriver},
	} {
		volumes := map[volume.ID]evidence{}
		for i, v := range c.volumes {
			volumes[volume.ID{Driver: "d", Handle: fmt.Sprint(i)}] = evidenceOf(v)
		}
		failed, next := decide(volumes, c.before, time.Minute, time.Now())
		assert.Equal(t, describe(c.want), describe(failed), name)
		assert.Equal(t, c.waits, !next.IsZero(), name)
	}
}

func TestMessageLeadsWithServersAndIsBounded(t *testing.T) {
	failed := map[group]bool{{server, "a:2049"}: true}
	for i := range 6 {
		failed[group{driver, fmt.Sprint(i)}] = true
	}
	const message = "no volume on this node works of server a:2049, driver 0, driver 1, driver 2, driver 3, and 2 more"
	assert.Equal(t, condition{corev1.ConditionTrue, "ServerFailing", message}, describe(failed))
}

func start(t *testing.T, opts Options, conditions ...corev1.NodeCondition) (*kubetest.Server, *Controller) {
	s := kubetest.NewServer(t)
	s.Put("/api/v1/nodes/node", &corev1.Node{Status: corev1.NodeStatus{Conditions: conditions}})
	opts.Events = s.Emit
	c := New(s.Client, opts)
	kubetest.Run(t, c.Run)
	return s, c
}

func notice(c *Controller, reason event.Reason, handles ...string) {
	for _, handle := range handles {
		v := at("", reason)
		v.ID.Handle, v.Since = handle, time.Now()
		c.Notice(v)
	}
}

// written waits for the patch of this number, and requires that it is the last.
func written(t *testing.T, s *kubetest.Server, number int) corev1.NodeCondition {
	t.Helper()
	var node corev1.Node
	require.NoError(t, json.Unmarshal([]byte(s.Await(t, number, "PATCH /api/v1/nodes/node/status")[number-1].Body), &node))
	require.Len(t, node.Status.Conditions, 1)
	return node.Status.Conditions[0]
}

func TestConditionFollowsADriverThroughARefusal(t *testing.T) {
	s, c := start(t, Options{After: 20 * time.Millisecond})
	assert.Equal(t, corev1.ConditionFalse, written(t, s, 1).Status)

	s.Refuse("/status", http.StatusForbidden)
	notice(c, event.Disconnected, "a", "b")
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) > 0 })
	assert.Contains(t, kubetest.Emitted[event.WatchDegraded](s)[0].Error, "nodeCondition.enabled")
	s.Refuse("/status", 0)
	got := written(t, s, 2)
	assert.Equal(t, []any{Type, corev1.ConditionTrue, "DriverFailing"}, []any{got.Type, got.Status, got.Reason})
	assert.NotZero(t, got.LastTransitionTime)

	notice(c, "", "a")
	assert.Equal(t, corev1.ConditionFalse, written(t, s, 3).Status)
}

func TestRestartGivesNoAllClearBeforeTheVolumesAreChecked(t *testing.T) {
	earlier := corev1.NodeCondition{Type: Type, Status: corev1.ConditionTrue, Reason: "DriverFailing"}
	s, c := start(t, Options{After: time.Millisecond, FirstCheck: time.Hour}, earlier)
	s.Await(t, 1, "GET /api/v1/nodes/node")
	notice(c, event.Unresponsive, "a", "b")
	got := written(t, s, 1)
	assert.Equal(t, corev1.ConditionTrue, got.Status)
	assert.Zero(t, got.LastTransitionTime, "the Node keeps the earlier one")

	s, _ = start(t, Options{After: time.Millisecond, FirstCheck: 20 * time.Millisecond}, earlier)
	assert.Equal(t, corev1.ConditionFalse, written(t, s, 1).Status)
}
