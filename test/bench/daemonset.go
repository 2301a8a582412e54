package main

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// What kubelet reads to mount a claim that needs no attachment, by its source: the claim and the
// PersistentVolume (desired_state_of_world_populator.go), and a Secret before each call that has one
// (csi_attacher.go, csi_mounter.go). It has the CSIDriver from a watch.
const (
	kubeletReads       = 2
	kubeletSecretReads = 2
)

// daemonSet is a node whose monitor rebuilds requests from a real API server.
type daemonSet struct {
	*fleet
	api *apiServer
}

func newDaemonSet(t node.T) daemonSet {
	d := daemonSet{api: startAPIServer(t)}
	d.fleet = &fleet{Node: node.New(t), t: t, flags: []string{"--heal=*", "--kubeconfig=" + d.api.kubeconfig()}}
	d.driver = d.StartDriver(driver.Config{Registration: d.RegistrationSocket()})
	d.api.create("/api/v1/nodes", &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}})
	d.api.create("/apis/storage.k8s.io/v1/csidrivers", &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: d.driver.Name}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	return d
}

// addApps adds pods with a volume each. With secrets, each volume has a Secret of its own for both calls.
func (d daemonSet) addApps(count int, secrets bool) (apps []workload) {
	for range count {
		v := d.newVolume()
		d.addVolume(v, secrets)
		pod := d.NewPod()
		uid, dir := d.addPod(v.Name), pod.Dir // only the server chooses a UID
		pod.UID, pod.Dir = uid, filepath.Join(filepath.Dir(dir), uid)
		must(d.t, os.Rename(dir, pod.Dir))
		pod.Publish(v, node.Claim{})
		apps = append(apps, workload{v, pod.Start(node.Mount{Volume: v, Path: "/data"})})
	}
	return apps
}

func (d daemonSet) addVolume(v *node.Volume, secrets bool) {
	meta := metav1.ObjectMeta{Name: v.Name}
	source := &corev1.CSIPersistentVolumeSource{Driver: d.driver.Name, VolumeHandle: v.Handle}
	if secrets {
		v.StageSecrets = map[string]string{driver.SecretPassword: v.Handle}
		d.api.create("/api/v1/namespaces/default/secrets", &corev1.Secret{ObjectMeta: meta, StringData: v.StageSecrets})
		source.NodeStageSecretRef = &corev1.SecretReference{Namespace: "default", Name: v.Name}
		v.PublishSecrets, source.NodePublishSecretRef = v.StageSecrets, source.NodeStageSecretRef
	}
	d.api.create("/api/v1/persistentvolumes", &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, ClaimRef: &corev1.ObjectReference{Namespace: "default", Name: v.Name},
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
	}})
}

// addPod adds a running pod that has the claim of its name.
func (d daemonSet) addPod(name string) (uid string) {
	const pods = "/api/v1/namespaces/default/pods"
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: node.Name, Volumes: []corev1.Volume{{Name: "data", VolumeSource: claim}},
		Containers: []corev1.Container{{Name: "app", Image: "app", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
	}}
	d.api.create(pods, pod)
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodRunning, []corev1.ContainerStatus{{Name: "app", State: running}}
	must(d.t, d.api.call(http.MethodPut, pods+"/"+name+"/status", pod))
	return string(pod.UID)
}

// awaitSilence waits until the monitor has made no call for a second.
func (d daemonSet) awaitSilence() {
	for before := -1; before != len(d.api.audited()); time.Sleep(time.Second) {
		before = len(d.api.audited())
	}
}

// measureDaemonSetRepair kills each volume's daemon once, so that the monitor has read nothing about it before.
func measureDaemonSetRepair(t node.T) {
	const each = 15
	d := newDaemonSet(t)
	plain, secret := d.addApps(each, false), d.addApps(each, true)
	d.start()
	d.awaitSilence()
	var withSecret, without repairs
	for i := range each {
		d.killOne(secret[i], &withSecret)
		time.Sleep(2 * quiet) // for its Events too
		d.killOne(plain[i], &without)
		time.Sleep(2 * quiet)
	}
	floor := d.firstMounts(each)
	compare("killed -> container reads, with a Secret", withSecret.readAgain, "a first mount", floor, 3)
	compare("killed -> container reads, with none", without.readAgain, "a first mount", floor, 3)
	row("killed -> noticed", "%v", append(without.noticed, withSecret.noticed...))
	var reads samples
	for _, app := range plain {
		time.Sleep(quiet)
		reads = append(reads, timed(func() { must(t, d.api.call(http.MethodGet, "/api/v1/persistentvolumes/"+app.volume.Name, nil)) }))
	}
	row("one read from the API server", "%v; a repair waits for one, or two with a Secret", reads)
}

func measureDaemonSetCalls(t node.T) {
	const each = 50
	d := newDaemonSet(t)
	apps := append(d.addApps(each, false), d.addApps(each, true)...)
	d.start()
	d.awaitSilence()
	before := len(d.api.audited())
	d.driver.Restart() // which kills all its daemons
	took := timed(func() {
		for _, app := range apps {
			_, err := app.container.AwaitRead("/data/file", node.WaitLimit)
			must(t, err)
		}
	})
	node.AwaitCount[event.VolumeRecovered](d.monitor, len(apps))
	drained := timed(d.awaitSilence)

	counts, reads := map[string]int{}, 0
	for _, call := range d.api.audited()[before:] {
		if counts[call]++; call != "create events" && !strings.HasSuffix(call, "/status") {
			reads++
		}
	}
	floor := len(apps)*kubeletReads + each*kubeletSecretReads
	row(fmt.Sprintf("calls for %d volumes, half with a Secret", len(apps)), "%d, Events and conditions aside", reads)
	row("  floor: kubelet's, by its source", "%d, target <= that: %s", floor, metOrMissed(reads <= floor))
	for _, call := range slices.Sorted(maps.Keys(counts)) {
		row("  "+call, "%d", counts[call])
	}
	row("all containers read again after", "%v, and the last Event came %v later", took.Round(time.Millisecond), drained.Round(time.Second))
}
