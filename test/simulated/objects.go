package simulated

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Objects is what a cluster holds.
type Objects struct {
	// Nodes has each node's labels.
	Nodes map[string]map[string]string
	Pods  []corev1.Pod
	// Claims has each claim's PersistentVolume, by "namespace/name".
	Claims map[string]string
	// Ports has what answers at a pod's port 9810, by the pod's name.
	Ports map[string]http.Handler
	// Exec runs a command in a pod, and returns its exit status.
	Exec func(pod string, command []string, out, errOut io.Writer) int
	// Forbidden holds what the user has no right to, as RBAC names it: "nodes", "pods/exec".
	Forbidden []string
}

// AddNode adds a node and, unless port is nil, the chart's pod, which is named "medic-" and the node's name.
func (o *Objects) AddNode(name, zone string, port http.Handler) {
	o.Nodes[name] = map[string]string{corev1.LabelTopologyZone: zone, corev1.LabelOSStable: "linux"}
	if port != nil {
		o.Pods, o.Ports["medic-"+name] = append(o.Pods, Monitor("medic-"+name, name)), port
	}
}

// Monitor returns a running pod like the chart's.
func Monitor(name, node string, args ...string) corev1.Pod {
	pod := Pod("kube-system", name, node)
	pod.Labels = map[string]string{"app.kubernetes.io/name": "csi-medic"}
	pod.Spec.Containers = []corev1.Container{{Name: "csi-medic", Args: append([]string{"run", "--http-endpoint=:9810"}, args...)}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "csi-medic", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	return pod
}

// Pod returns a pod whose UID is "uid-" and its name.
func Pod(namespace, name, node string, claims ...string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name)}}
	pod.Spec.NodeName = node
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return pod
}

// Answering is a monitor with 20 volumes, of which these are in trouble.
func Answering(troubled ...summary.Volume) http.Handler {
	return Saying(summary.Node{Version: "v1", Volumes: 20, Troubled: troubled})
}

// Saying is a monitor with this summary.
func Saying(node summary.Node) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(node) })
}

// Silent is a monitor on a node that is lost.
func Silent() http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
}

// Dead returns the volume of a claim in the namespace "shop", in an outage that fails one pod.
func Dead(claim, pod string, cause event.Cause) summary.Volume {
	user := summary.User{UID: "uid-" + pod, Namespace: "shop", Name: pod, Claim: claim, PersistentVolume: "pv-" + claim}
	return summary.Volume{
		Driver: "s3", Handle: "h-" + claim, Condition: summary.Unhealthy, Since: time.Now().Add(-5 * time.Hour),
		Reason: event.Disconnected, Cause: cause, Pods: []summary.Pod{{User: user, InOutage: true}},
	}
}

// NodeName sorts as its number does.
func NodeName(number int) string { return fmt.Sprintf("n%04d", number) }
