package simulated

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/test/node"
)

// Cluster is a running server.
type Cluster struct {
	// Kubeconfig is the path of a file that leads here, with the namespace "shop".
	Kubeconfig string

	mu      sync.Mutex
	objects Objects
}

// Start serves what fill puts in, until the test ends.
func Start(t node.T, fill func(*Objects)) *Cluster {
	c := &Cluster{objects: Objects{Nodes: map[string]map[string]string{}, Claims: map[string]string{}, Ports: map[string]http.Handler{}}}
	c.Change(fill)
	server := httptest.NewUnstartedServer(c.routes())
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}} // exec needs the older
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })

	dir, err := os.MkdirTemp("", "kubeconfig")
	if c.Kubeconfig = filepath.Join(dir, "config"); err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = os.WriteFile(c.Kubeconfig, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u, namespace: shop}}],
  users: [{name: u, user: {token: t}}], clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, server.URL), 0o600)
	}
	if err != nil {
		t.Fatalf("writing a kubeconfig: %v", err)
	}
	return c
}

// Change changes what the cluster holds.
func (c *Cluster) Change(change func(*Objects)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.objects)
}

func (c *Cluster) routes() http.Handler {
	mux := http.NewServeMux()
	// A route reads the objects under the lock, and returns what answers outside it.
	route := func(pattern, resource string, find func(*Objects, *http.Request) http.Handler) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			answer := failure(apierrors.NewForbidden(schema.GroupResource{Resource: resource}, r.PathValue("name"), errors.New("no role allows it")))
			c.Change(func(o *Objects) {
				if !slices.Contains(o.Forbidden, resource) {
					answer = find(o, r)
				}
			})
			answer.ServeHTTP(w, r)
		})
	}
	const namespaced = "/api/v1/namespaces/{namespace}/"
	route("GET /api/v1/nodes", "nodes", (*Objects).listNodes)
	route("GET /api/v1/pods", "pods", (*Objects).listPods)
	route("GET "+namespaced+"pods", "pods", (*Objects).listPods)
	route("GET "+namespaced+"pods/{name}", "pods", (*Objects).getPod)
	route("GET "+namespaced+"persistentvolumeclaims/{name}", "persistentvolumeclaims", (*Objects).getClaim)
	route("GET "+namespaced+"pods/{name}/proxy"+summary.Path, "pods/proxy", (*Objects).proxy)
	route(namespaced+"pods/{name}/exec", "pods/exec", (*Objects).exec)
	return mux
}

func reply[T any](code int, object T) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(object)
	})
}

func failure(err *apierrors.StatusError) http.Handler {
	err.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return reply(int(err.ErrStatus.Code), err.ErrStatus)
}

func notFound(r *http.Request) http.Handler {
	return failure(apierrors.NewNotFound(schema.GroupResource{}, r.PathValue("name")))
}

func selects(r *http.Request, set labels.Set) bool {
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	return err == nil && selector.Matches(set)
}

func (o *Objects) listNodes(r *http.Request) http.Handler {
	var list metav1.PartialObjectMetadataList
	for name, set := range o.Nodes {
		if selects(r, set) {
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(set)}})
		}
	}
	return reply(http.StatusOK, list)
}

func (o *Objects) listPods(r *http.Request) http.Handler {
	var list corev1.PodList
	namespace, onNode := r.PathValue("namespace"), fields.ParseSelectorOrDie(r.URL.Query().Get("fieldSelector"))
	for _, pod := range o.Pods {
		if (namespace == "" || namespace == pod.Namespace) && selects(r, pod.Labels) && onNode.Matches(fields.Set{"spec.nodeName": pod.Spec.NodeName}) {
			list.Items = append(list.Items, pod)
		}
	}
	return reply(http.StatusOK, list)
}

func (o *Objects) getPod(r *http.Request) http.Handler {
	for _, pod := range o.Pods {
		if pod.Namespace == r.PathValue("namespace") && pod.Name == r.PathValue("name") {
			return reply(http.StatusOK, pod)
		}
	}
	return notFound(r)
}

func (o *Objects) getClaim(r *http.Request) http.Handler {
	if bound, ok := o.Claims[r.PathValue("namespace")+"/"+r.PathValue("name")]; ok {
		return reply(http.StatusOK, corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: bound}})
	}
	return notFound(r)
}

func (o *Objects) proxy(r *http.Request) http.Handler {
	if pod, ok := strings.CutSuffix(r.PathValue("name"), ":9810"); ok && o.Ports[pod] != nil {
		return o.Ports[pod]
	}
	return failure(apierrors.NewServiceUnavailable("error trying to reach service: connection refused"))
}

func (o *Objects) exec(*http.Request) http.Handler {
	run := o.Exec
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		channels := []wsstream.ChannelType{wsstream.IgnoreChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel}
		conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{remotecommand.StreamProtocolV5Name: {Binary: true, Channels: channels}})
		_, streams, err := conn.Open(w, r)
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		status := metav1.Status{Status: metav1.StatusSuccess}
		if code := run(r.PathValue("name"), r.URL.Query()["command"], streams[remotecommand.StreamStdOut], streams[remotecommand.StreamStdErr]); code != 0 {
			status = metav1.Status{Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Details: &metav1.StatusDetails{
				Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(code)}},
			}}
		}
		_ = json.NewEncoder(streams[remotecommand.StreamErr]).Encode(status)
	})
}
