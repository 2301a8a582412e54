package volume

import (
	"errors"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestSecretsAreRedactedWhereverAndHoweverTheyAppear(t *testing.T) {
	requests := Requests{Stage: &csi.NodeStageVolumeRequest{
		Secrets:       map[string]string{"key": "p&ss\"word\n", "file": "[default]\nsecret_access_key = wJalrXUtnFEMI/K7MDENG", "unset": ""},
		VolumeContext: map[string]string{"server": "nas.example", "url": "redis://:in-a-url@host/1", "options": "user=a,password=in-context --debug --secret-key after-space"},
		VolumeCapability: &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{MountFlags: []string{"vers=3.0,password=in-options"}},
		}},
	}}
	for _, leak := range []string{
		"p&ss\"word", `p&ss\"word\n`, `p\u0026ss\"word\n`, "p%26ss%22word%0A", "cCZzcyJ3b3JkCg==", "wJalrXUtnFEMI/K7MDENG", "in-a-url", "in-options",
		"in-context", "after-space",
	} {
		err := requests.Redact(status.Error(codes.PermissionDenied, "nas.example refused "+leak+" for vers=3.0"))
		assert.Equal(t, "nas.example refused [redacted] for vers=3.0", status.Convert(err).Message())
		assert.Equal(t, codes.PermissionDenied, status.Code(err))
	}
	assert.True(t, requests.HoldSecrets())
	assert.False(t, Requests{Stage: &csi.NodeStageVolumeRequest{VolumeContext: map[string]string{"secretProviderClass": "vault"}}}.HoldSecrets())
}

func FuzzRedact(f *testing.F) {
	f.Add("hunter2", "login failed: ")
	f.Fuzz(func(t *testing.T, secret, before string) {
		if strings.TrimSpace(secret) == "" || strings.ContainsAny(secret, "[]…") || strings.Contains("redacted", secret) {
			return
		}
		requests := Requests{Stage: &csi.NodeStageVolumeRequest{Secrets: map[string]string{"k": secret}}}
		require.NotContains(t, status.Convert(requests.Redact(errors.New(before+secret))).Message(), secret)
	})
}
