package registry

import (
	"errors"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/mount"
)

func TestPlacesInKubeletsDirectory(t *testing.T) {
	for rel, want := range map[string]place{
		"pods/u/volumes/kubernetes.io~csi/pv/mount":               {Target, "u", "pv"},
		"pods/u/volume-subpaths/pv/app/0":                         {subPathBind, "u", "pv"},
		"plugins/kubernetes.io/csi/d.example/5129a4/globalmount":  {kind: Staging},
		"pods/u/volumes/kubernetes.io~nfs/pv/mount":               {},
		"pods/u/volumes/kubernetes.io~csi/pv/mount/nested":        {},
		"plugins/kubernetes.io/csi/volumeDevices/publish/pv/uid":  {},
		"plugins/kubernetes.io/csi/volumeDevices/pv/dev/pod-uuid": {},
	} {
		got, ok := parsePlace(rel)
		assert.Equal(t, want, got, rel)
		assert.Equal(t, want != place{}, ok, rel)
	}
}

func TestVolumesThatLookAlikeAreNotGuessedAt(t *testing.T) {
	v, err := NewVolumes(VolumeOptions{})
	require.NoError(t, err)
	for i, name := range []string{"a", "b"} {
		r := v.add(VolumeID{"d", name}, place{Target, "pod", name}, "/"+name, "/"+name)
		r.update(&mount.Stack{Entry: mount.Entry{Device: uint64(i + 1), Root: "/", Type: "fuse.s3fs", Source: "s3fs"}, Layers: 1}, nil)
	}
	inContainer := func(device uint64, source string) []claim {
		return v.claims("pod", "c", mount.Entry{Device: device, Root: "/dir", Path: "/data", Type: "fuse.s3fs", Source: source})
	}
	assert.Equal(t, []claim{{record: v.records["/b"], subPath: "dir", strength: byDevice}}, inContainer(2, "s3fs"))
	assert.Len(t, inContainer(9, "s3fs"), 2, "either's old mount")
	assert.Empty(t, inContainer(9, "another"))
	v.owners = map[uint64]*volume{9: nil}
	assert.Empty(t, inContainer(9, "s3fs"), "a hostPath's")
}

func FuzzParsePlace(f *testing.F) {
	f.Add("pods/u/volumes/kubernetes.io~csi/pv/mount")
	f.Add("/////")
	f.Fuzz(func(t *testing.T, rel string) {
		if p, ok := parsePlace(rel); ok && p.kind == Target {
			require.Equal(t, rel, "pods"+p.targetSuffix())
		}
	})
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
