package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// server is an API server that serves what it is given, and notes each call.
type server struct {
	*httptest.Server
	kubeconfig string
	client     *Client
	changes    chan *corev1.Pod

	mu      sync.Mutex
	pods    []corev1.Pod
	objects map[string]runtime.Object // by path
	refusal map[string]int            // a status, for paths that contain the key
	calls   []call
	events  []event.Event
}

// dropped stands in for a status: the connection is closed with no answer.
const dropped = -1

type call struct {
	line, body string
	status     int
}

func newServer(t *testing.T, pods ...corev1.Pod) *server {
	s := &server{pods: pods, changes: make(chan *corev1.Pod), objects: map[string]runtime.Object{}, refusal: map[string]int{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	s.kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", s.URL)
	require.NoError(t, os.WriteFile(s.kubeconfig, []byte(text), 0o600))
	var err error
	s.client, err = Connect(s.kubeconfig, "node", "test")
	require.NoError(t, err)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	status, reply := s.answer(r, string(body))
	if status == dropped {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if status != http.StatusOK || r.URL.Query().Get("watch") != "true" {
		_ = json.NewEncoder(w).Encode(reply)
		return
	}
	for {
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case p := <-s.changes:
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Object: p}})
		}
	}
}

func (s *server) answer(r *http.Request, body string) (status int, reply runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status, reply = http.StatusOK, s.objects[r.URL.Path]
	switch {
	case r.URL.Path == "/api/v1/pods" && r.URL.Query().Get("fieldSelector") == "spec.nodeName=node":
		reply = &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: slices.Clone(s.pods)}
	case strings.HasSuffix(r.URL.Path, "reviews"):
		reply = &runtime.Unknown{ContentType: runtime.ContentTypeJSON, Raw: fmt.Appendf(nil, `{"status":{"allowed":%t}}`, strings.Contains(body, `"pods"`))}
	case reply == nil && r.Method == http.MethodGet:
		status = http.StatusNotFound
	}
	for part, code := range s.refusal {
		if code != 0 && strings.Contains(r.URL.Path, part) {
			status = code
		}
	}
	s.calls = append(s.calls, call{r.Method + " " + r.URL.Path, body, status})
	if status != http.StatusOK {
		reply = &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: int32(status)}
	}
	return status, reply
}

func (s *server) put(path string, object runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[path] = object
}

// refuse ends with the status 0.
func (s *server) refuse(part string, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal[part] = status
}

// answered returns the calls whose line contains part, and that succeeded.
func (s *server) answered(part string) []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c call) bool { return c.status != http.StatusOK || !strings.Contains(c.line, part) })
}

func (s *server) await(t *testing.T, count int, part string) []call {
	t.Helper()
	eventually(t, func() bool { return len(s.answered(part)) >= count })
	calls := s.answered(part)
	require.Len(t, calls, count)
	return calls
}

func (s *server) emit(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

func emitted[E event.Event](s *server) (events []E) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

func (s *server) newPods() *Pods { return NewPods(s.client, s.emit, func() {}) }

func (s *server) follow(t *testing.T, pods *Pods) *Pods {
	run(t, pods.Run)
	eventually(t, pods.current)
	return pods
}

func run(t *testing.T, loop func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { loop(t.Context()) })
	t.Cleanup(running.Wait)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, time.Minute, 2*time.Millisecond)
}

// podWith returns a controller's pod in the namespace "shop". Its UID is its name.
func podWith(name string, claims ...string) corev1.Pod {
	p := corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}},
	}}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return p
}

// putVolume serves the PersistentVolume "pv", bound to the claim "data", after these changes.
func (s *server) putVolume(changes ...func(*corev1.PersistentVolumeSpec)) {
	spec := corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "claim-uid"}}
	spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "driver", VolumeHandle: "handle"}
	for _, change := range changes {
		change(&spec)
	}
	s.put("/api/v1/persistentvolumes/pv", &corev1.PersistentVolume{Spec: spec})
}
