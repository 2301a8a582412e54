package main

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

const (
	apiAddress  = "https://127.0.0.1:6443"
	monitorUser = "csi-medic"
)

// apiServer is a real kube-apiserver and its etcd, on the loopback of the sandbox. It audits the monitor's calls.
type apiServer struct {
	t     node.T
	dir   string
	admin *http.Client
}

func startAPIServer(t node.T) *apiServer {
	sandbox.NeedOffline(t)
	dir, err := os.MkdirTemp("", "api")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &apiServer{t: t, dir: dir}
	adminToken := s.configure()
	s.start("etcd", "--data-dir=etcd", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	s.start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--audit-policy-file=audit.yaml", "--audit-log-path=audit.log",
		"--service-account-issuer="+apiAddress, "--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem",
		"--disable-admission-plugins=ServiceAccount") // no controller makes the default one
	node.Eventually(t, "the API server", func() bool {
		time.Sleep(100 * time.Millisecond)
		s.admin, err = rest.HTTPClientFor(&rest.Config{BearerToken: adminToken, TLSClientConfig: rest.TLSClientConfig{CAFile: dir + "/apiserver.crt"}})
		return err == nil && s.call(http.MethodGet, "/readyz", nil) == nil && s.call(http.MethodGet, "/api/v1/namespaces/default", nil) == nil
	})
	s.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: monitorUser},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: monitorUser}},
	})
	return s
}

func (s *apiServer) configure() (adminToken string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(s.t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(s.t, err)
	adminToken, token := rand.Text(), rand.Text()
	for name, text := range map[string]string{
		"key.pem":    string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})),
		"tokens.csv": fmt.Sprintf("%s,admin,1,system:masters\n%s,%s,2\n", adminToken, token, monitorUser),
		"audit.yaml": "---\n{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata, users: [" + monitorUser + "], omitStages: [ResponseStarted, ResponseComplete]}]}",
		"kubeconfig": fmt.Sprintf("---\n{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}], "+
			"clusters: [{name: c, cluster: {server: %q, certificate-authority: apiserver.crt}}], users: [{name: c, user: {token: %q}}]}", apiAddress, token),
	} {
		must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
	}
	return adminToken
}

func (s *apiServer) kubeconfig() string { return filepath.Join(s.dir, "kubeconfig") }

func (s *apiServer) start(name string, args ...string) {
	var log bytes.Buffer
	cmd := exec.Command(sandbox.NeedProgram(s.t, name), args...)
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, []string{}, &log
	must(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if s.t.Failed() {
			s.t.Logf("the end of %s's log:\n%s", name, log.Bytes()[max(0, log.Len()-2000):])
		}
	})
}

// call sends an object, if one is given, and replaces it by the server's.
func (s *apiServer) call(method, path string, object metav1.Object) error {
	var body bytes.Buffer
	if object != nil {
		must(s.t, json.NewEncoder(&body).Encode(object))
	}
	request, err := http.NewRequest(method, apiAddress+path, &body)
	must(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.admin.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
	} else if object == nil {
		return nil
	}
	return json.Unmarshal(reply, object)
}

func (s *apiServer) create(path string, object metav1.Object) {
	must(s.t, s.call(http.MethodPost, path, object))
}

// audited lists the monitor's calls so far, each as its verb and resource.
func (s *apiServer) audited() (calls []string) {
	text, _ := os.ReadFile(filepath.Join(s.dir, "audit.log")) // there is none before the first call
	for line := range bytes.Lines(text) {
		var entry struct {
			Verb      string
			ObjectRef struct{ Resource, Subresource string }
		}
		if json.Unmarshal(line, &entry) == nil { // the last may be half written
			calls = append(calls, entry.Verb+" "+filepath.Join(entry.ObjectRef.Resource, entry.ObjectRef.Subresource))
		}
	}
	return calls
}
