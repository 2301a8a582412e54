package pods_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestPodStateFollowsTheWatch(t *testing.T) {
	running, finished := kubetest.Pod("running"), kubetest.Pod("finished")
	finished.Status.Phase = corev1.PodSucceeded
	s := kubetest.NewServer(t, running, finished)
	pods := s.NewPods()
	assert.Equal(t, volume.PodUnknown, pods.State("absent"))
	s.Follow(t, pods)
	assert.Equal(t, volume.PodRunning, pods.State("running"))
	assert.Equal(t, volume.PodLeaving, pods.State("finished"))
	assert.Equal(t, volume.PodLeaving, pods.State("absent"))

	running.DeletionTimestamp = new(metav1.Now())
	s.Changes <- &running
	kubetest.Eventually(t, func() bool { return pods.State("running") == volume.PodLeaving })
}

func TestAbsentServerIsLoggedOnceAndNamesStay(t *testing.T) {
	s := kubetest.NewServer(t, kubetest.Pod("web", "data"))
	pods := s.Follow(t, s.NewPods())
	s.Changes <- new(kubetest.Pod("other")) // after a watch that brought nothing, the reflector would list
	kubetest.Eventually(t, func() bool { return pods.State("other") == volume.PodRunning })
	s.Refuse("/", kubetest.Dropped)
	s.CloseClientConnections()
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) > 0 })
	assert.Contains(t, kubetest.Emitted[event.WatchDegraded](s)[0].Error, "watch pods")
	assert.Equal(t, volume.PodUnknown, pods.State("newcomer"), "it may have come meanwhile")
	assert.Equal(t, volume.Names{Namespace: "shop", Name: "web", Claim: "data"}, pods.Describe(t.Context(), kubetest.Volume("", "web").Mounts[0]))

	s.Refuse("/", 0)
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchRestored](s)) == 1 })
	assert.Equal(t, volume.PodRunning, pods.State("web"))
	assert.Len(t, kubetest.Emitted[event.WatchDegraded](s), 1)
}

func TestClaimAmongSeveralIsAskedForOnce(t *testing.T) {
	s := kubetest.NewServer(t, kubetest.Pod("a", "logs", "data"), kubetest.Pod("b", "data", "cache"))
	s.PutVolume()
	pods := s.Follow(t, s.NewPods())
	for _, target := range kubetest.Volume("", "a", "b").Mounts {
		assert.Equal(t, "data", pods.Describe(t.Context(), target).Claim)
	}
	s.Await(t, 1, "persistentvolumes")
}

func TestFailedQuestionIsNotRepeatedForEachPod(t *testing.T) {
	s := kubetest.NewServer(t, kubetest.Pod("a", "logs", "data"), kubetest.Pod("b", "data", "cache"))
	pods, targets := s.Follow(t, s.NewPods()), kubetest.Volume("", "a", "b").Mounts
	assert.Equal(t, volume.Names{Namespace: "shop", Name: "a"}, pods.Describe(t.Context(), targets[0]))
	s.PutVolume()
	assert.Equal(t, volume.Names{Namespace: "shop", Name: "b"}, pods.Describe(t.Context(), targets[1]))
}

func TestPodHasStartedOnceAllItsContainersRun(t *testing.T) {
	first := time.Now().Truncate(time.Second)
	waiting := kubetest.StartedAt(kubetest.Pod("waiting"), first)
	waiting.Status.ContainerStatuses = append(waiting.Status.ContainerStatuses, corev1.ContainerStatus{})
	s := kubetest.NewServer(t, kubetest.StartedAt(kubetest.Pod("web"), first.Add(time.Minute), first), waiting)
	pods := s.Follow(t, s.NewPods())
	assert.True(t, first.Equal(pods.PodStarted("web")))
	assert.Zero(t, pods.PodStarted("waiting"))
	assert.Zero(t, pods.PodStarted("absent"))
}
