package monitor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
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

// directBed has a volume with a daemon for each pod. The server knows two pods, of which the first has the volume.
type directBed struct {
	monitorBed
	driver *node.Driver
	pods   [2]*node.Pod
}

const secretPath = "/api/v1/namespaces/shop/secrets/login"

func newDirectBed(t *testing.T) directBed {
	sandbox.NeedFUSE(t)
	n := node.New(t)
	d := n.StartDriver(driver.Config{Mode: driver.Direct, Registration: n.RegistrationSocket()})
	volume := d.NewVolume(node.VolumeSpec{})
	volume.Seed("file", "text")
	running := [2]*node.Pod{n.NewPod(volume), n.NewPod()}
	var listed []corev1.Pod
	for i, pod := range running {
		listed = append(listed, kubetest.Pod(fmt.Sprint("web", i), "data"))
		listed[i].UID = types.UID(pod.UID)
	}
	s := kubetest.NewServer(t, listed...)
	s.Put("/api/v1/nodes/node", &corev1.Node{})
	s.Put("/apis/storage.k8s.io/v1/csidrivers/"+driver.DefaultName, &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}})
	s.Put(secretPath, &corev1.Secret{Data: map[string][]byte{driver.SecretPassword: []byte("old-password")}})
	pv := &corev1.PersistentVolume{}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "claim-uid"}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver: driver.DefaultName, VolumeHandle: volume.Handle, NodePublishSecretRef: &corev1.SecretReference{Namespace: "shop", Name: "login"},
	}
	s.Put("/api/v1/persistentvolumes/"+volume.Name, pv)
	return directBed{monitorBed{Server: s, node: n, volume: volume, container: running[0].Start(node.Mount{Volume: volume, Path: "/data"})}, d, running}
}

// lastServer returns the server that the latest publish for a pod named.
func (b directBed) lastServer(t *testing.T, pod *node.Pod) (server string) {
	for _, call := range b.driver.Calls(driver.Publish) {
		var request csi.NodePublishVolumeRequest
		if require.NoError(t, call.Decode(&request)); call.Path == pod.Target(b.volume) {
			server = request.GetVolumeContext()[driver.KeyServer]
		}
	}
	return server
}

func TestSplitOverTwoServersIsReportedAndEachPartFailsOverByItself(t *testing.T) {
	for name, tc := range map[string]struct {
		hangs int
		want  string
	}{"the new part": {1, "b"}, "the part that had moved": {0, ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newDirectBed(t)
			config := filepath.Join(t.TempDir(), "config.yaml")
			rule := "failover: [{driver: " + driver.DefaultName + ", volumes: '*', allowPendingWrites: true, alternatives: [{volumeContext: {server: b}}, {volumeContext: {server: c}}]}]"
			require.NoError(t, os.WriteFile(config, []byte(rule), 0o600))
			m := b.start(t, "--config="+config, "--probe-timeout=1s", "--hang-grace=1s")
			b.Await(t, 2, "GET /api/v1/pods")
			failOver := func(daemon filesystem.Daemon) {
				require.NoError(t, daemon.Set(filesystem.Faults{Hang: true}))
				defer func() { _ = daemon.Set(filesystem.Faults{}) }() // it may have ended
				require.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](m).Action)
			}
			failOver(b.volume.Daemons()[0])
			require.Equal(t, "b", b.lastServer(t, b.pods[0]))

			b.pods[1].Publish(b.volume, node.Claim{})
			containers := []*node.Container{b.container, b.pods[1].Start(node.Mount{Volume: b.volume, Path: "/data"})}
			want := fmt.Sprintf("the original server serves %s; alternative 1 serves %s", b.pods[1].UID, b.pods[0].UID)
			assert.Equal(t, want, node.Await[event.VolumeSplit](m).Detail)
			shown := func() string { out, _ := b.node.Command("status").Output(); return string(out) }
			node.Eventually(t, "status to show the split", func() bool { return strings.Contains(shown(), "split: "+want) })

			daemons := b.volume.Daemons()
			calls := len(b.driver.Calls(driver.Publish))
			failOver(daemons[len(daemons)-2+tc.hangs])
			assert.Equal(t, tc.want, b.lastServer(t, b.pods[tc.hangs]), "it joins the other")
			assert.Len(t, b.driver.Calls(driver.Publish), calls+1)
			for _, c := range containers {
				_, err := c.Read("/data/file")
				assert.NoError(t, err)
			}
			node.Eventually(t, "the split to end", func() bool { return !strings.Contains(shown(), "split: ") })
			assert.Len(t, node.All[event.VolumeSplit](m), 1)
		})
	}
}

func TestChangedSecretEndsTheWaitAfterARefusal(t *testing.T) {
	t.Parallel()
	b := newDirectBed(t)
	m := b.start(t)
	b.Await(t, 2, "GET /api/v1/pods")
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Secrets: map[string]string{driver.SecretPassword: "old-password"}, Message: "mount error(13): Permission denied"})
	b.volume.KillDaemon()
	node.Await[event.RemountFailed](m)
	b.Await(t, 3, secretPath)
	require.Len(t, b.driver.Calls(driver.Publish), 2, "looking at the Secret costs no login")

	b.Put(secretPath, &corev1.Secret{Data: map[string][]byte{driver.SecretPassword: []byte("new-password")}})
	assert.Less(t, node.Await[event.VolumeRecovered](m).Downtime, event.Duration(time.Minute))
	assert.Len(t, b.driver.Calls(driver.Publish), 3)
}

func TestDriverThatRestartsGivesNoWarningOfItsOwn(t *testing.T) {
	t.Parallel()
	b := newDirectBed(t)
	m := b.start(t)
	b.Await(t, 2, "GET /api/v1/pods")
	b.driver.Kill()
	assert.Equal(t, event.DriverAway, node.Await[event.RepairSkipped](m).Cause)
	b.Await(t, 3, "persistentvolumes/")
	b.driver.Restart()
	node.Await[event.VolumeRecovered](m)
	posted := func(reason string) bool {
		return slices.ContainsFunc(b.Answered("/events"), func(c kubetest.Call) bool { return strings.Contains(c.Body, `"reason":"`+reason+`"`) })
	}
	kubetest.Eventually(t, func() bool { return posted("VolumeRecovered") })
	assert.False(t, posted("RepairSkipped") || posted("RemountFailed"))
	assert.Empty(t, node.All[event.RemountFailed](m))
}
