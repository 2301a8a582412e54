package operator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestHealthyVolumesHaveNamesInMetricsAndCommands(t *testing.T) {
	b := newAPIBed(t, "data", "logs")
	m := b.daemonSet()
	b.proxy() // which has no API server
	for claim, v := range b.volumes {
		awaitMetrics(t, m, fmt.Sprintf(`csi_medic_volume_info{driver=%q,namespace="shop",node="node",persistentvolume=%q,persistentvolumeclaim=%q,volume=%q} 1`,
			driver.DefaultName, v.Name, claim, claim))
	}
	node.Eventually(t, "both monitors to name both volumes' pod", func() bool { return strings.Count(b.exits(0, "status").out, " shop/web ") == 4 })
	node.Eventually(t, "check to name the pod", func() bool { return strings.Count(b.exits(0, "check").out, " shop/web ") == 2 })
	b.api.Await(t, 2, "persistentvolumes")
}

func TestPortSaysWhatIsWrongAndTakesNoCommand(t *testing.T) {
	b := newAPIBed(t, "data", "logs")
	m := b.daemonSet()
	b.volumes["data"].KillDaemon()
	var got summary.Node
	node.Eventually(t, "the cause and the claim", func() bool {
		code, page := get(t, m, summary.Path)
		got = summary.Node{}
		return code == http.StatusOK && json.Unmarshal([]byte(page), &got) == nil && got.Volumes == 2 &&
			len(got.Troubled) == 1 && got.Troubled[0].Cause == event.ReportOnly && got.Troubled[0].Pods[0].Claim != ""
	})
	user := summary.User{UID: b.pod.UID, Namespace: "shop", Name: "web", Claim: "data", PersistentVolume: b.volumes["data"].Name}
	assert.Equal(t, []summary.Pod{{User: user, InOutage: true}}, got.Troubled[0].Pods)

	for path, want := range map[string]int{
		summary.Path: http.StatusMethodNotAllowed, "/metrics": http.StatusMethodNotAllowed,
		"/v1/heal": http.StatusNotFound, "/v1/pause-changed": http.StatusNotFound,
	} {
		request := httptest.NewRequest(http.MethodPost, "http://"+address(t, m)+path, strings.NewReader("{}"))
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, want, response.StatusCode, path)
	}
}

func TestNodeConditionIsOptInAndFollowsADriver(t *testing.T) {
	b := newAPIBed(t, "data", "logs")
	b.daemonSet()
	b.daemonSet("--node-condition", "--node-condition-after=10ms")
	const patch = "PATCH /api/v1/nodes/node/status"
	assert.Contains(t, b.api.Await(t, 1, patch)[0].Body, `"status":"False"`)
	for _, v := range b.volumes {
		b.awaitVolume(v, healthy)
		v.KillDaemon()
	}
	assert.Contains(t, b.api.Await(t, 2, patch)[1].Body, `"status":"True","reason":"DriverFailing"`)
	assert.Contains(t, b.exits(1, "run", "--node-condition").err, "--node-condition: no API server")
}
