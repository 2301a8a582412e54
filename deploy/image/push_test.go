package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startRegistry returns the address of one on loopback. With a password it admits only the user "ci".
func startRegistry(t *testing.T, password string) string {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); password != "" && (user != "ci" || given != password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func pushGivesTheReleasedImage(tr tree) {
	destination := startRegistry(tr.T, "") + "/team/csi-medic:v1"
	output := tr.must("make push VERSION=v1.2.3 IMAGE=" + destination)

	tag, err := parseDestination(destination)
	require.NoError(tr, err)
	pulled, err := remote.Index(tag)
	require.NoError(tr, err)
	require.NoError(tr, validate.Index(pulled))
	got, err := pulled.Digest()
	require.NoError(tr, err)
	want, err := tr.releasedImage().Digest()
	require.NoError(tr, err)
	assert.Equal(tr, want, got)
	assert.Contains(tr, output, destination+"@"+want.String())
}

func pushLogsIn(tr tree) {
	address := startRegistry(tr.T, "right-password")
	makePush := " make push VERSION=v1.2.3 IMAGE=" + address + "/csi-medic:v1"
	for _, login := range []string{"", "REGISTRY_USERNAME=ci REGISTRY_PASSWORD=wrong-password", "REGISTRY_PASSWORD=right-password"} {
		output, err := tr.shell(login + makePush)
		assert.Error(tr, err, login)
		assert.Contains(tr, output, "REGISTRY_USERNAME and REGISTRY_PASSWORD", login)
		assert.NotContains(tr, output, "-password")
	}
	assert.NotContains(tr, tr.must("REGISTRY_USERNAME=ci REGISTRY_PASSWORD=right-password"+makePush), "-password")

	tr.must(fmt.Sprintf(`export DOCKER_CONFIG=%s
		echo '{"auths":{%q:{"username":"ci","password":"right-password"}}}' >$DOCKER_CONFIG/config.json;`, tr.TempDir(), address) + makePush)
}

// Neither half can reach a registry, even if the check is lost.
func TestPushHasNoDefaultDestination(t *testing.T) {
	for _, destination := range []string{"", "csi-medic:dev", "team/csi-medic:v1", "registry.example/csi-medic", "registry.example/Upper:v1"} {
		_, err := parseDestination(destination)
		assert.ErrorContains(t, err, "REGISTRY/NAME:TAG", destination)
	}
	_, err := newTree(t).shell("make --dry-run push")
	assert.ErrorContains(t, err, "name the destination")
}
