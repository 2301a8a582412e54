package monitor

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// monitorBed is the real monitor, a real mount and a server that knows its pod.
type monitorBed struct {
	*kubetest.Server
	node      *node.Node
	volume    *node.Volume
	container *node.Container
}

func newMonitorBed(t *testing.T) monitorBed {
	sandbox.NeedFUSE(t)
	n := node.New(t)
	volume := n.StartDriver(driver.Config{Registration: n.RegistrationSocket()}).NewVolume(node.VolumeSpec{})
	running := n.NewPod(volume)
	volume.Seed("file", "text")
	container := running.Start(node.Mount{Volume: volume, Path: "/data"})
	p := kubetest.Pod("web", "data")
	p.UID = types.UID(running.UID)
	s := kubetest.NewServer(t, p)
	s.Put("/api/v1/nodes/node", &corev1.Node{})
	s.Put("/apis/storage.k8s.io/v1/csidrivers/"+driver.DefaultName, &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}})
	pv := &corev1.PersistentVolume{}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "claim-uid"}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver.DefaultName, VolumeHandle: volume.Handle}
	s.Put("/api/v1/persistentvolumes/"+volume.Name, pv)
	return monitorBed{s, n, volume, container}
}

func (b monitorBed) start(t *testing.T, flags ...string) *node.Monitor {
	m := b.node.StartMonitor(append(flags, "--kubeconfig="+b.Kubeconfig, "--node-name=node", "--heal=*", "--poll-interval=20ms")...)
	t.Cleanup(m.Stop) // before the server, which waits for its watch
	return m
}

func TestHealthyVolumeCostsNoCall(t *testing.T) {
	b := newMonitorBed(t)
	b.start(t)
	b.Await(t, 2, "GET /api/v1/pods")
	b.Await(t, 1, "GET /api/v1/nodes/node")
	kubetest.Eventually(t, func() bool { return b.volume.Stats().Ops[filesystem.Statfs] > 50 })
	assert.Equal(t, 3, b.Calls())
}

func TestFaultIsLoggedWhileServerIsAway(t *testing.T) {
	b := newMonitorBed(t)
	m := b.start(t)
	b.Await(t, 2, "GET /api/v1/pods")
	b.Refuse("/", http.StatusServiceUnavailable)
	b.CloseClientConnections()
	node.Await[event.WatchDegraded](m)
	b.volume.KillDaemon()
	assert.Equal(t, []string{"shop/web"}, node.Await[event.VolumeUnhealthy](m).PodNames)
	assert.Contains(t, node.Await[event.RemountFailed](m).Error, "API server")
}

func TestMonitorStartsWithoutServer(t *testing.T) {
	b := newMonitorBed(t)
	b.Refuse("/", kubetest.Dropped)
	m := b.start(t)
	b.volume.KillDaemon()
	assert.Empty(t, node.Await[event.VolumeUnhealthy](m).PodNames)

	b.Refuse("/", 0)
	b.Await(t, 1, "web/status")
}

func TestExcludedNamespaceIsOnlyReported(t *testing.T) {
	b := newMonitorBed(t)
	config := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte("namespaces: [other]"), 0o600))
	m := b.start(t, "--config="+config)
	b.Await(t, 2, "GET /api/v1/pods")
	b.volume.KillDaemon()
	assert.Contains(t, node.Await[event.RepairSkipped](m).Detail, "namespace shop is not among")
	assert.Empty(t, b.Answered("csidrivers"))
}
