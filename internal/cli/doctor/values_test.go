package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	repair "github.com/csi-medic/csi-medic/recover"
)

type registrar struct {
	registration.UnimplementedRegistrationServer
	name, endpoint string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.name, Endpoint: r.endpoint}, nil
}

func serve(t *testing.T, path string, r registrar) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func TestSocketDirsInUseAreKept(t *testing.T) {
	root := t.TempDir()
	kubeletDir := filepath.Join(root, "k")
	for name, dir := range map[string]string{"hidden": "hidden", "works": "works", "idle": "idle", "usual": "k/plugins/usual", "other": "other"} {
		r := registrar{name: name, endpoint: filepath.Join(root, dir, "csi.sock")}
		serve(t, filepath.Join(registryDir(kubeletDir), name), r)
		if name != "hidden" && name != "other" {
			serve(t, r.endpoint, r)
		}
	}
	drivers := []*driver{
		{name: "hidden", volumes: []*rehearsal{{err: silentDriver{errors.New("no socket")}}}},
		{name: "works", volumes: []*rehearsal{{}}},
	}
	inUse := findSocketDirs(t.Context(), kubeletDir, drivers)
	results := assessDrivers(drivers, inUse, Options{Heal: []string{"hidden", "works"}}, repair.Policy{}, true)
	assert.Equal(t, []string{root + "/hidden", root + "/idle", root + "/works"}, Needed(results).ExtraSocketDirs)
}

// withSecret returns a driver whose one volume names a Secret, the reading of which ended in err.
func withSecret(name, namespace string, err error) *driver {
	return &driver{name: name, volumes: []*rehearsal{{secrets: map[corev1.SecretReference]error{{Namespace: namespace, Name: "keys"}: err}}}}
}

func TestSecretsThatTheMonitorCanReadAreKept(t *testing.T) {
	refused := apierrors.NewForbidden(corev1.Resource("secrets"), "keys", errors.New("no role allows it"))
	drivers := []*driver{withSecret("healed", "a", refused), withSecret("by-hand", "b", nil), withSecret("reported", "c", refused)}
	opts := Options{Heal: []string{"healed"}}
	assert.Equal(t, []string{"a/keys"}, Needed(assessDrivers(drivers, nil, opts, repair.Policy{}, true)).Secrets, "the rights are not a monitor's")

	opts.Monitors.Own = &Monitor{}
	assert.Equal(t, []string{"a/keys", "b/keys"}, Needed(assessDrivers(drivers, nil, opts, repair.Policy{}, true)).Secrets)
}

func TestSecretNamespacesInUseAreKept(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SelfSubjectAccessReview
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&review))
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = asked.Resource != "secrets" || asked.Namespace == "granted"
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL), 0o600))
	opts := Options{
		Features: kube.Features{Repair: true, SecretNamespaces: []string{"asked"}},
		Connect:  func() (*kube.Client, error) { return kube.Connect(kubeconfig, "node", "test") },
	}
	results := examineAPI(t.Context(), opts)
	keepSecretNamespaces(t.Context(), opts, []*driver{withSecret("d", "granted", nil), withSecret("e", "by-name", nil)}, results)
	assert.Equal(t, []string{"asked", "granted"}, Needed(results).SecretNamespaces)
}
