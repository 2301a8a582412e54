package registry

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
)

func TestVolumesThatLookAlikeAreNotGuessedAt(t *testing.T) {
	v, err := NewVolumes(VolumeOptions{})
	require.NoError(t, err)
	for i, name := range []string{"a", "b"} {
		r := v.add(VolumeID{Driver: "d", Handle: name}, place{Target, "pod", name}, "/"+name, "/"+name)
		r.update(&mount.Stack{Entry: mount.Entry{Device: uint64(i + 1), Root: "/", Type: "fuse.s3fs", Source: "s3fs"}, Layers: 1}, nil)
	}
	inContainer := func(device uint64, source string) []claim {
		return v.claims("pod", "c", mount.Entry{Device: device, Root: "/dir", Path: "/data", Type: "fuse.s3fs", Source: source})
	}
	assert.Equal(t, []claim{{record: v.records["/b"], subPath: "dir", strength: byDevice}}, inContainer(2, "s3fs"))
	assert.Len(t, inContainer(9, "s3fs"), 2, "either's old mount")
	assert.Empty(t, inContainer(9, "another"))
	v.owners = map[uint64]*tracked{9: nil}
	assert.Empty(t, inContainer(9, "s3fs"), "a hostPath's")
}
