package operator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
)

// reviewAccess is an API server that grants all but Events, evictions and the Secrets of "shop".
func reviewAccess(w http.ResponseWriter, r *http.Request) {
	var review authorizationv1.SelfSubjectAccessReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	asked := review.Spec.ResourceAttributes
	review.Status.Allowed = asked.Resource != "events" && asked.Subresource != "eviction" && asked.Namespace != "shop"
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func TestDoctorNamesThePermissionsThatItsFlagsLack(t *testing.T) {
	b := newBed(t)
	assert.Regexp(t, "warn +API permissions +no API server", b.exits(0, "doctor").out)
	assert.Regexp(t, "FAIL +API permissions +no API server", b.exits(1, "doctor", "--heal=*").out)
	assert.Regexp(t, "ok +API permissions .*needs none", b.exits(0, "doctor", append(b.driver.UseProxy(), "--heal=*")...).out)

	server := httptest.NewServer(http.HandlerFunc(reviewAccess))
	defer server.Close()
	path := filepath.Join(b.HostPath(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL), 0o600))
	kubeconfig := "--kubeconfig=" + path

	assert.Regexp(t, "ok +API permissions", b.exits(0, "doctor", kubeconfig, "--kube-events=false", "--heal=*").out)
	out := b.exits(1, "doctor", kubeconfig, "--heal=*", "--evict", "--secret-namespace=shop,other").out
	assert.Regexp(t, `warn +API permissions +may not create events\n +Consequence: .+\n +Fix: .*--kube-events=false`, out)
	assert.Regexp(t, `FAIL +API permissions +may not get secrets in namespace "shop"\n`, out)
	assert.Regexp(t, `FAIL +API permissions +may not create pods/eviction\n`, out)

	server.Close()
	assert.Regexp(t, "FAIL +API permissions .*refused", b.exits(1, "doctor", kubeconfig).out)
}
