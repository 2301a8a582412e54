package operator

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
)

// apiBed is a node whose driver is registered, and an API server that knows the pod shop/web and its claims.
type apiBed struct {
	*bed
	api       *kubetest.Server
	pod       *node.Pod
	container *node.Container
	// volumes is by claim, which is also the handle. The container has each at /CLAIM.
	volumes map[string]*node.Volume
}

func newAPIBed(t *testing.T, claims ...string) *apiBed {
	t.Helper()
	t.Parallel()
	n := node.New(t)
	b := &apiBed{bed: &bed{Node: n, t: t, driver: n.StartDriver(driver.Config{Registration: n.RegistrationSocket()})}, volumes: map[string]*node.Volume{}}
	var all []*node.Volume
	var mounts []node.Mount
	for _, claim := range claims {
		v := b.driver.NewVolume(node.VolumeSpec{Handle: claim})
		v.Seed("file", "text")
		b.volumes[claim], all, mounts = v, append(all, v), append(mounts, node.Mount{Volume: v, Path: "/" + claim})
	}
	b.pod = n.NewPod(all...)
	b.container = b.pod.Start(mounts...)
	web := kubetest.Pod("web", claims...)
	web.UID = types.UID(b.pod.UID)
	b.api = kubetest.NewServer(t, web)
	b.api.Put("/api/v1/nodes/node", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: "a"}}})
	b.putDriver(storagev1.CSIDriverSpec{})
	for _, claim := range claims {
		b.putVolume(claim, corev1.CSIPersistentVolumeSource{})
	}
	return b
}

func (b *apiBed) putDriver(spec storagev1.CSIDriverSpec) {
	spec.AttachRequired = new(false)
	b.api.Put("/apis/storage.k8s.io/v1/csidrivers/"+driver.DefaultName, &storagev1.CSIDriver{Spec: spec})
}

func (b *apiBed) putVolume(claim string, source corev1.CSIPersistentVolumeSource) {
	source.Driver, source.VolumeHandle = driver.DefaultName, claim
	pv := &corev1.PersistentVolume{}
	pv.Spec.CSI, pv.Spec.ClaimRef = &source, &corev1.ObjectReference{Namespace: "shop", Name: claim}
	b.api.Put("/api/v1/persistentvolumes/"+b.volumes[claim].Name, pv)
}

func (b *apiBed) kubeconfig() string { return "--kubeconfig=" + b.api.Kubeconfig }

// daemonSet starts a monitor that has the API server.
func (b *apiBed) daemonSet(flags ...string) *node.Monitor {
	m := b.StartMonitor(append(flags, b.kubeconfig(), "--http-endpoint=127.0.0.1:0")...)
	b.t.Cleanup(m.Stop) // before the server, which waits for its watch
	return m
}
