package requests

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// The cluster suite compares whole requests with a real kubelet's. These tests cover what it cannot reach.

const driverPath = "/apis/storage.k8s.io/v1/csidrivers/driver"

func newSource(t *testing.T, driver storagev1.CSIDriverSpec) (*kubetest.Server, Source) {
	s := kubetest.NewServer(t, kubetest.Pod("web", "data"), kubetest.Pod("stranger", "other"))
	driver.AttachRequired = new(false)
	s.Put(driverPath, &storagev1.CSIDriver{Spec: driver})
	s.Put("/api/v1/namespaces/vault/secrets/key", &corev1.Secret{Data: map[string][]byte{"k": []byte("v")}})
	s.PutVolume(func(pv *corev1.PersistentVolumeSpec) {
		pv.CSI.NodeStageSecretRef = &corev1.SecretReference{Namespace: "vault", Name: "key"}
		pv.CSI.NodePublishSecretRef = pv.CSI.NodeStageSecretRef
	})
	return s, Source{
		Client: s.Client, Pods: s.Follow(t, s.NewPods()), KubeletDir: "/kubelet", Policy: func() repair.Policy { return repair.Policy{} },
		Capabilities: func(context.Context, string) ([]Capability, error) {
			return []Capability{csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}, nil
		},
	}
}

func TestRequestsTakeKubeletsLabelAndStagingPath(t *testing.T) {
	s, source := newSource(t, storagev1.CSIDriverSpec{})
	v, dir := kubetest.Volume("", "web", "stranger"), t.TempDir()
	v.Mounts[0].Path = filepath.Join(dir, "mount")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "vol_data.json"), []byte(`{"seLinuxMountContext":"u:r:t:s0:c1,c2"}`), 0o600))
	requests, err := source.Requests(t.Context(), v)
	require.NoError(t, err)
	require.Len(t, requests.Publish, 1, "a pod that does not hold the claim gets no request")
	publish := requests.Publish[v.Mounts[0].Path]
	assert.Equal(t, []string{`context="u:r:t:s0:c1,c2"`}, publish.GetVolumeCapability().GetMount().GetMountFlags())
	assert.Regexp(t, `^/kubelet/plugins/kubernetes.io/csi/driver/[0-9a-f]{64}/globalmount$`, publish.GetStagingTargetPath())
	assert.Equal(t, map[string]string{"k": "v"}, requests.Stage.GetSecrets())
	s.Await(t, 1, "secrets")
}

func TestDriversThatRepairTheHostCostNoSecret(t *testing.T) {
	s, source := newSource(t, storagev1.CSIDriverSpec{TokenRequests: []storagev1.TokenRequest{{Audience: "a"}}})
	_, err := source.Requests(t.Context(), kubetest.Volume("", "web"))
	require.ErrorIs(t, err, volume.ErrNeedsTokens)

	s.Put(driverPath, &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{RequiresRepublish: new(true), AttachRequired: new(false)}})
	requests, err := source.Requests(t.Context(), kubetest.Volume("", "web"))
	require.NoError(t, err)
	assert.Equal(t, volume.Requests{Republished: true}, requests)
	assert.Empty(t, s.Answered("secrets"))

	source.Policy = func() repair.Policy {
		return repair.Policy{Drivers: map[string]repair.DriverPolicy{"driver": {Repair: repair.Remount}}}
	}
	requests, err = source.Requests(t.Context(), kubetest.Volume("", "web"))
	require.NoError(t, err)
	assert.Len(t, requests.Publish, 1)
}

func TestVolumesThatFailTogetherShareOnlyTheDriverObject(t *testing.T) {
	s, source := newSource(t, storagev1.CSIDriverSpec{})
	source.Drivers = &DriverReads{}
	v := kubetest.Volume("", "web")
	v.Since = time.Now()
	_, err := source.Requests(t.Context(), v)
	require.NoError(t, err)
	source.Drivers.latest["driver"].began = time.Now().Add(time.Hour) // however slow this test is

	s.Put("/api/v1/namespaces/vault/secrets/key", &corev1.Secret{Data: map[string][]byte{"k": []byte("rotated")}})
	s.PutVolume(func(pv *corev1.PersistentVolumeSpec) {
		pv.MountOptions, pv.CSI.NodeStageSecretRef = []string{"new"}, &corev1.SecretReference{Namespace: "vault", Name: "key"}
	})
	requests, err := source.Requests(t.Context(), v)
	require.NoError(t, err)
	assert.Equal(t, "rotated", requests.Stage.GetSecrets()["k"])
	assert.Equal(t, []string{"new"}, requests.Stage.GetVolumeCapability().GetMount().GetMountFlags())
	claim, err := source.Pods.ClaimOf(t.Context(), "pv")
	require.NoError(t, err)
	assert.EqualValues(t, "claim-uid", claim.UID)
	assert.Len(t, s.Answered("csidrivers"), 1)
	assert.Len(t, s.Answered("persistentvolumes"), 2, "an Event needs no reading of its own")
}

func TestDriverObjectIsNoOlderThanTheOutageOrASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared DriverReads
		var failure error
		reads := 0
		readsAfter := func(since time.Time) int {
			time.Sleep(time.Millisecond)
			_, _ = shared.share(t.Context(), "driver", since, func() (storagev1.CSIDriverSpec, error) { reads++; return storagev1.CSIDriverSpec{}, failure })
			return reads
		}
		first := time.Now()
		assert.Equal(t, 1, readsAfter(first))
		assert.Equal(t, 1, readsAfter(first))
		assert.Equal(t, 2, readsAfter(time.Now()))
		time.Sleep(driverLife)
		failure = context.Canceled
		assert.Equal(t, 3, readsAfter(first))
		assert.Equal(t, 4, readsAfter(first), "a failure is not shared")
	})
}

func TestNoRequestIsGuessed(t *testing.T) {
	for name, change := range map[string]func(*corev1.PersistentVolumeSpec){
		"in-tree":           func(pv *corev1.PersistentVolumeSpec) { pv.CSI = nil },
		"another handle":    func(pv *corev1.PersistentVolumeSpec) { pv.CSI.VolumeHandle = "other" },
		"another namespace": func(pv *corev1.PersistentVolumeSpec) { pv.ClaimRef.Namespace = "other" },
	} {
		s, source := newSource(t, storagev1.CSIDriverSpec{})
		s.PutVolume(change)
		_, err := source.Requests(t.Context(), kubetest.Volume("", "web"))
		assert.ErrorIs(t, err, volume.ErrNoRequest, name)
	}
}

func TestDriverWithoutObjectNeedsAnAttachment(t *testing.T) {
	s, source := newSource(t, storagev1.CSIDriverSpec{})
	s.Put(driverPath, nil)
	_, err := source.Requests(t.Context(), kubetest.Volume("", "web"))
	assert.ErrorContains(t, err, "volumeattachments")
}

func TestRefusalNamesPermissionAndRemedy(t *testing.T) {
	s, source := newSource(t, storagev1.CSIDriverSpec{})
	s.Refuse("secrets", http.StatusForbidden)
	_, err := source.Requests(t.Context(), kubetest.Volume("", "web"))
	assert.ErrorContains(t, err, `get secrets in namespace "vault"; add the namespace to the chart's secretNamespaces`)
}
