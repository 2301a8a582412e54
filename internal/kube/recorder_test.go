package kube

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestEachChangeOfStateIsOneEventEvenAfterAnAbsence(t *testing.T) {
	s := newServer(t, podWith("a", "data"), podWith("b", "data"))
	s.putVolume()
	volume := volumeOf(event.Disconnected, "a", "b")
	recorder := NewRecorder(s.follow(t, s.newPods()), func(registry.VolumeID) (registry.Volume, bool) { return volume, true }, s.emit)
	run(t, recorder.Run)

	s.refuse("events", http.StatusServiceUnavailable)
	subject := volume.Subject(volume.Pods())
	for attempt := range 5 {
		recorder.Observe(event.RemountFailed{Volume: subject, Attempt: attempt + 1, Error: strings.Repeat("é", 2000)})
	}
	recorder.Observe(event.VolumeRecovered{Volume: subject})
	eventually(t, func() bool { return len(emitted[event.WatchDegraded](s)) == 1 })
	s.refuse("events", 0)

	var posted []string
	for _, c := range s.await(t, 6, "POST /api/v1/namespaces/shop/events") {
		var e corev1.Event
		require.NoError(t, json.Unmarshal([]byte(c.body), &e))
		assert.LessOrEqual(t, len(e.Message), maxMessage)
		posted = append(posted, e.Type+" "+e.Reason+" "+string(e.InvolvedObject.UID))
	}
	assert.Equal(t, []string{
		"Warning RemountFailed a", "Warning RemountFailed b", "Warning RemountFailed claim-uid",
		"Normal VolumeRecovered a", "Normal VolumeRecovered b", "Normal VolumeRecovered claim-uid",
	}, posted)
}
