package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// volumeOf returns the volume of putVolume, as these pods have it mounted.
func volumeOf(reason event.Reason, pods ...string) registry.Volume {
	v := registry.Volume{ID: registry.VolumeID{Driver: "driver", Handle: "handle"}, Condition: registry.Healthy}
	if reason != "" {
		v.Condition, v.Reason, v.Outage = registry.Unhealthy, reason, "outage"
	}
	for _, uid := range pods {
		v.Mounts = append(v.Mounts, registry.Mount{Kind: registry.Target, Path: "/" + uid + "/mount", Name: "pv", Pod: registry.Pod{UID: uid}, Health: v.Health})
	}
	return v
}

func TestPodStateFollowsTheWatch(t *testing.T) {
	running, finished := podWith("running"), podWith("finished")
	finished.Status.Phase = corev1.PodSucceeded
	s := newServer(t, running, finished)
	pods := s.newPods()
	assert.Equal(t, registry.PodUnknown, pods.State("absent"))
	s.follow(t, pods)
	assert.Equal(t, registry.PodRunning, pods.State("running"))
	assert.Equal(t, registry.PodLeaving, pods.State("finished"))
	assert.Equal(t, registry.PodLeaving, pods.State("absent"))

	running.DeletionTimestamp = new(metav1.Now())
	s.changes <- &running
	eventually(t, func() bool { return pods.State("running") == registry.PodLeaving })
}

func TestAbsentServerIsLoggedOnceAndNamesStay(t *testing.T) {
	s := newServer(t, podWith("web", "data"))
	pods := s.follow(t, s.newPods())
	s.changes <- new(podWith("other")) // after a watch that brought nothing, the reflector would list
	eventually(t, func() bool { return pods.State("other") == registry.PodRunning })
	s.refuse("/", dropped)
	s.CloseClientConnections()
	eventually(t, func() bool { return len(emitted[event.WatchDegraded](s)) > 0 })
	assert.Contains(t, emitted[event.WatchDegraded](s)[0].Error, "watch pods")
	assert.Equal(t, registry.PodUnknown, pods.State("newcomer"), "it may have come meanwhile")
	assert.Equal(t, registry.Names{Namespace: "shop", Name: "web", Claim: "data"}, pods.Describe(t.Context(), volumeOf("", "web").Mounts[0]))

	s.refuse("/", 0)
	eventually(t, func() bool { return len(emitted[event.WatchRestored](s)) == 1 })
	assert.Equal(t, registry.PodRunning, pods.State("web"))
	assert.Len(t, emitted[event.WatchDegraded](s), 1)
}

func TestClaimAmongSeveralIsAskedForOnce(t *testing.T) {
	s := newServer(t, podWith("a", "logs", "data"), podWith("b", "data", "cache"))
	s.putVolume()
	pods := s.follow(t, s.newPods())
	for _, target := range volumeOf("", "a", "b").Mounts {
		assert.Equal(t, "data", pods.Describe(t.Context(), target).Claim)
	}
	s.await(t, 1, "persistentvolumes")
}

func TestZoneIsAskedForUntilKnown(t *testing.T) {
	s := newServer(t)
	zone := make(chan string, 1)
	go func() { zone <- s.client.Zone(t.Context(), s.emit) }()
	eventually(t, func() bool { return len(emitted[event.WatchDegraded](s)) > 0 })
	assert.Contains(t, emitted[event.WatchDegraded](s)[0].Error, "--node-name")
	s.put("/api/v1/nodes/node", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: "a"}}})
	assert.Equal(t, "a", <-zone)
}

func TestMissingPermissionsComeWithTheirFeature(t *testing.T) {
	missing, err := newServer(t).client.Missing(t.Context(), Features{Events: true, Eviction: true})
	require.NoError(t, err)
	assert.Equal(t, []Permission{getNode(), getVolume(), createEvent("")}, missing)
}

func TestFailedQuestionIsNotRepeatedForEachPod(t *testing.T) {
	s := newServer(t, podWith("a", "logs", "data"), podWith("b", "data", "cache"))
	pods, targets := s.follow(t, s.newPods()), volumeOf("", "a", "b").Mounts
	assert.Equal(t, registry.Names{Namespace: "shop", Name: "a"}, pods.Describe(t.Context(), targets[0]))
	s.putVolume()
	assert.Equal(t, registry.Names{Namespace: "shop", Name: "b"}, pods.Describe(t.Context(), targets[1]))
}
