package kubeletdir

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlacesInKubeletsDirectory(t *testing.T) {
	for rel, want := range map[string]Place{
		"pods/u/volumes/kubernetes.io~csi/pv/mount":               {Target, "u", "pv"},
		"pods/u/volume-subpaths/pv/app/0":                         {SubPath, "u", "pv"},
		"plugins/kubernetes.io/csi/d.example/5129a4/globalmount":  {Kind: Staging},
		"pods/u/volumes/kubernetes.io~nfs/pv/mount":               {},
		"pods/u/volumes/kubernetes.io~csi/pv/mount/nested":        {},
		"plugins/kubernetes.io/csi/volumeDevices/publish/pv/uid":  {},
		"plugins/kubernetes.io/csi/volumeDevices/pv/dev/pod-uuid": {},
	} {
		got, ok := Parse(rel)
		assert.Equal(t, want, got, rel)
		assert.Equal(t, want != Place{}, ok, rel)
		_, ok = ParseTarget("/any/where/" + rel)
		assert.Equal(t, want.Kind == Target, ok, rel)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("pods/u/volumes/kubernetes.io~csi/pv/mount")
	f.Add("/////")
	f.Fuzz(func(t *testing.T, rel string) {
		if p, ok := Parse(rel); ok && p.Kind == Target {
			require.Equal(t, rel, "pods"+TargetSuffix(p.Pod, p.Name))
		}
	})
}
