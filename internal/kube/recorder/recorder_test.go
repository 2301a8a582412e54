package recorder

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// newRecorder returns a Recorder, and the subject of a volume that all the pods use.
func newRecorder(t *testing.T, users ...corev1.Pod) (*kubetest.Server, *Recorder, event.Volume) {
	s := kubetest.NewServer(t, users...)
	s.PutVolume()
	var uids []string
	for _, p := range users {
		uids = append(uids, p.Name)
	}
	v := kubetest.Volume(event.Disconnected, uids...)
	return s, New(s.Client, s.Follow(t, s.NewPods()), func(volume.ID) (volume.Volume, bool) { return v, true }, s.Emit), v.Subject(uids)
}

// posted waits for count Events in the namespace "shop", and sums each up.
func posted(t *testing.T, s *kubetest.Server, count int) (summaries []string) {
	for _, c := range s.Await(t, count, "POST /api/v1/namespaces/shop/events") {
		var e corev1.Event
		require.NoError(t, json.Unmarshal([]byte(c.Body), &e))
		assert.LessOrEqual(t, len(e.Message), maxMessage)
		summaries = append(summaries, e.Type+" "+e.Reason+" "+string(e.InvolvedObject.UID))
	}
	return summaries
}

func TestEachChangeOfStateIsOneEventEvenAfterAnAbsence(t *testing.T) {
	s, recorder, subject := newRecorder(t, kubetest.Pod("a", "data"), kubetest.Pod("b", "data"))
	kubetest.Run(t, recorder.Run)

	s.Refuse("events", http.StatusServiceUnavailable)
	for attempt := range 5 {
		recorder.Observe(event.RemountFailed{Volume: subject, Attempt: attempt + 1, Error: strings.Repeat("é", 2000)})
	}
	recorder.Observe(event.VolumeRecovered{Volume: subject})
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) == 1 })
	s.Refuse("events", 0)

	assert.Equal(t, []string{
		"Warning RemountFailed a", "Warning RemountFailed b", "Warning RemountFailed claim-uid",
		"Normal VolumeRecovered a", "Normal VolumeRecovered b", "Normal VolumeRecovered claim-uid",
	}, posted(t, s, 6))
}

func TestEventThatKeepsFailingHoldsUpNoOther(t *testing.T) {
	cursed := kubetest.Pod("cursed")
	cursed.Namespace = "webhook"
	s, recorder, subject := newRecorder(t, cursed, kubetest.Pod("web", "data"))
	kubetest.Run(t, recorder.Run)
	s.Refuse("namespaces/webhook/events", http.StatusInternalServerError)
	recorder.Observe(event.VolumeUnhealthy{Volume: subject})
	recorder.Observe(event.VolumeRecovered{Volume: subject})
	assert.Equal(t, []string{
		"Warning VolumeUnhealthy web", "Warning VolumeUnhealthy claim-uid", "Normal VolumeRecovered web", "Normal VolumeRecovered claim-uid",
	}, posted(t, s, 4))
	assert.Len(t, kubetest.Emitted[event.WatchDegraded](s), 1)
	assert.Empty(t, kubetest.Emitted[event.WatchRestored](s))

	s.Refuse("namespaces/webhook/events", 0)
	s.Await(t, 2, "namespaces/webhook/events")
	s.Await(t, 4, "namespaces/shop/events")
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchRestored](s)) == 1 })
}

func TestEventsThatHangOrPileUpCostOthersNothing(t *testing.T) {
	cursed := kubetest.Pod("cursed")
	cursed.Namespace = "webhook"
	s := kubetest.NewServer(t, cursed, kubetest.Pod("web"))
	var calls atomic.Int32
	s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/webhook/") {
			s.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		if calls.Add(1) == 1 {
			time.Sleep(slowFailure) // as a webhook that times out
		} else {
			<-r.Context().Done()
		}
		w.WriteHeader(http.StatusInternalServerError)
	})
	recorder := New(s.Client, s.Follow(t, s.NewPods()), func(volume.ID) (volume.Volume, bool) { return volume.Volume{}, false }, s.Emit)
	kubetest.Run(t, recorder.Run)

	for round := range 3 {
		for i := range maxNotices / 2 {
			recorder.Observe(event.VolumeUnhealthy{Volume: event.Volume{Handle: fmt.Sprint(i), Pods: []string{"cursed"}}})
		}
		recorder.Observe(event.VolumeUnhealthy{Volume: event.Volume{Handle: "other", Pods: []string{"web"}}})
		posted(t, s, round+1)
	}
	recorder.stragglers.mu.Lock()
	defer recorder.stragglers.mu.Unlock()
	assert.Equal(t, maxNotices, recorder.stragglers.count)
}

func TestLastEventsArePostedWhenTheMonitorStops(t *testing.T) {
	s, recorder, subject := newRecorder(t, kubetest.Pod("web", "data"))
	recorder.Observe(event.PodRecovered{Volume: subject, Cause: event.OpenFiles})
	ctx, stop := context.WithCancel(t.Context())
	stop()
	recorder.Run(ctx)
	assert.Equal(t, []string{"Normal PodRecovered web", "Normal PodRecovered claim-uid"}, posted(t, s, 2))
}

func TestNewsOfPodsAndUnknownVolumesIsPostedAsPlainText(t *testing.T) {
	for want, e := range map[string]event.OfVolume{
		`^Warning VolumeUnknown .*: no answer$`:                event.VolumeUnknown{Error: "no answer"},
		`^Warning WritesMayBeLost .*may be lost`:               event.WritesMayBeLost{},
		`^Warning PodRestartNeeded .*OpenFiles: \\x1b\[2J\\n$`: event.PodRestartNeeded{Cause: event.OpenFiles, Detail: "\x1b[2J\n"},
		`^Normal PodRecovered .*OpenFiles has ended$`:          event.PodRecovered{Cause: event.OpenFiles},
		`^Normal PodRemoved .*OpenFiles$`:                      event.PodRemoved{Cause: event.OpenFiles},
	} {
		n, ok := noticeOf(e)
		assert.True(t, ok)
		assert.Regexp(t, want, n.kind+" "+n.reason+" "+n.message)
	}
}
