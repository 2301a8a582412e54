package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestZoneIsAskedForUntilKnown(t *testing.T) {
	s := kubetest.NewServer(t)
	zone := make(chan string, 1)
	go func() { zone <- s.Client.Zone(t.Context(), s.Emit) }()
	kubetest.Eventually(t, func() bool { return len(kubetest.Emitted[event.WatchDegraded](s)) > 0 })
	assert.Contains(t, kubetest.Emitted[event.WatchDegraded](s)[0].Error, "--node-name")
	s.Put("/api/v1/nodes/node", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: "a"}}})
	assert.Equal(t, "a", <-zone)
}

func TestMissingPermissionsComeWithTheirFeature(t *testing.T) {
	missing, err := kubetest.NewServer(t).Client.Missing(t.Context(), kube.Features{Events: true, Eviction: true})
	require.NoError(t, err)
	assert.Equal(t, []kube.Permission{kube.GetNode(), kube.GetVolume(), kube.CreateEvent("")}, missing)
}
