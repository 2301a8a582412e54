package pods_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/registry/volume"
)

func TestNamerAsksOnlyForAPodWithSeveralClaimsAndUntilItKnows(t *testing.T) {
	s := kubetest.NewServer(t, kubetest.Pod("one", "only"), kubetest.Pod("two", "logs", "data"))
	s.PutVolume()
	s.Refuse("persistentvolumes", http.StatusServiceUnavailable)
	cache := s.NewPods()
	namer := pods.NewNamer(cache)
	s.Follow(t, cache)
	s.Await(t, 2, "GET /api/v1/pods")
	kubetest.Run(t, namer.Run)
	mounts := kubetest.Volume("", "one", "two", "gone").Mounts

	assert.Equal(t, volume.Names{Namespace: "shop", Name: "one", Claim: "only"}, namer.Names(mounts[0]))
	assert.Equal(t, volume.Names{Namespace: "shop", Name: "two"}, namer.Names(mounts[1]))
	assert.Zero(t, namer.Names(mounts[2]))
	kubetest.Eventually(t, func() bool { return s.Calls() > 2 })
	s.Refuse("persistentvolumes", 0)
	kubetest.Eventually(t, func() bool { return namer.Names(mounts[1]).Claim == "data" })
	s.Await(t, 1, "persistentvolumes/pv")
}
