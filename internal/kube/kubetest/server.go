package kubetest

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

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Server is an API server that serves what it is given, and notes each call.
type Server struct {
	*httptest.Server
	// Kubeconfig is the path of a file that leads here, and Client is made from it for the node "node".
	Kubeconfig string
	Client     *kube.Client
	// Changes takes pods to be sent on the watch.
	Changes chan *corev1.Pod

	mu      sync.Mutex
	pods    []corev1.Pod
	objects map[string]runtime.Object // by path
	refusal map[string]int            // a status, for paths that contain the key
	granted bool
	calls   []Call
	events  []event.Event
}

// Dropped stands in for a status: the connection is closed with no answer.
const Dropped = -1

// Call is a call that the server got. Line is its method and path.
type Call struct {
	Line, Body string
	status     int
}

// NewServer serves these pods until the test ends.
func NewServer(t *testing.T, listed ...corev1.Pod) *Server {
	s := &Server{pods: listed, Changes: make(chan *corev1.Pod), objects: map[string]runtime.Object{}, refusal: map[string]int{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	s.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf("{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", s.URL)
	require.NoError(t, os.WriteFile(s.Kubeconfig, []byte(text), 0o600))
	var err error
	s.Client, err = kube.Connect(s.Kubeconfig, "node", "test")
	require.NoError(t, err)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	status, reply := s.answer(r, string(body))
	if status == Dropped {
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
		case p := <-s.Changes:
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Object: p}})
		}
	}
}

func (s *Server) answer(r *http.Request, body string) (status int, reply runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	status, reply = http.StatusOK, s.objects[r.URL.Path]
	switch {
	case r.URL.Path == "/api/v1/pods" && r.URL.Query().Get("fieldSelector") == "spec.nodeName=node":
		reply = &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: slices.Clone(s.pods)}
	case r.URL.Path == "/api/v1/pods": // another node's
		reply = &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	case strings.HasSuffix(r.URL.Path, "reviews"):
		reply = &runtime.Unknown{ContentType: runtime.ContentTypeJSON, Raw: fmt.Appendf(nil, `{"status":{"allowed":%t}}`, s.granted || strings.Contains(body, `"pods"`))}
	case reply == nil && r.Method == http.MethodGet:
		status = http.StatusNotFound
	}
	for part, code := range s.refusal {
		if code != 0 && strings.Contains(r.URL.Path, part) {
			status = code
		}
	}
	s.calls = append(s.calls, Call{r.Method + " " + r.URL.Path, body, status})
	if status == http.StatusOK && r.Method == http.MethodPatch {
		s.patchConditions(body)
	}
	if status != http.StatusOK {
		reply = &metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: int32(status)}
	}
	return status, reply
}

// patchConditions changes what later lists say of a pod. Nothing is sent on the watch.
func (s *Server) patchConditions(body string) {
	var patch corev1.Pod
	_ = json.Unmarshal([]byte(body), &patch) // a patch that is not one matches no pod
	for i := range s.pods {
		if s.pods[i].UID == patch.UID {
			s.pods[i].Status.Conditions = patch.Status.Conditions
		}
	}
}

// Condition returns what has been written of the pod condition.
func (s *Server) Condition(name string) pods.Condition {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pods {
		for _, c := range p.Status.Conditions {
			if p.Name == name && c.Type == pods.ConditionType {
				return pods.Condition{Status: c.Status, Reason: c.Reason, Message: c.Message}
			}
		}
	}
	return pods.Condition{}
}

// Put serves an object at a path.
func (s *Server) Put(path string, object runtime.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[path] = object
}

// Refuse answers calls whose path contains part with a status. The status 0 ends that.
func (s *Server) Refuse(part string, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusal[part] = status
}

// Grant has every access review say yes. Without it, only those about pods do.
func (s *Server) Grant() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = true
}

// Calls counts all calls, whatever their answer.
func (s *Server) Calls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.calls)
}

// Answered returns the calls whose line contains part, and that succeeded.
func (s *Server) Answered(part string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return c.status != http.StatusOK || !strings.Contains(c.Line, part) })
}

// Await waits for count such calls, and requires that there are no more.
func (s *Server) Await(t *testing.T, count int, part string) []Call {
	t.Helper()
	Eventually(t, func() bool { return len(s.Answered(part)) >= count })
	calls := s.Answered(part)
	require.Len(t, calls, count)
	return calls
}

// Emit is an event.Sink.
func (s *Server) Emit(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, e)
}

// Emitted returns the events of one type that Emit was given.
func Emitted[E event.Event](s *Server) (events []E) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		if e, ok := e.(E); ok {
			events = append(events, e)
		}
	}
	return events
}

// NewPods returns a cache of the server's pods that does not run yet.
func (s *Server) NewPods() *pods.Cache { return pods.NewCache(s.Client, s.Emit) }

// Follow runs the cache, and waits until it is filled.
func (s *Server) Follow(t *testing.T, cache *pods.Cache) *pods.Cache {
	Run(t, cache.Run)
	Eventually(t, cache.Synced)
	return cache
}

// Run runs a loop until the test ends.
func Run(t *testing.T, loop func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { loop(t.Context()) })
	t.Cleanup(running.Wait)
}

// Eventually waits for a condition.
func Eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, time.Minute, 2*time.Millisecond)
}
