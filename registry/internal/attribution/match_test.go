package attribution

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

func TestVolumesThatLookAlikeAreNotGuessedAt(t *testing.T) {
	var pod Pod
	for i, name := range []string{"a", "b"} {
		id := volume.ID{Driver: "d", Handle: name}
		target := Target{Staging: StagingOf(id, nil)}
		target.Place = observed.Place{Volume: id, Kind: volume.Target, Path: "/" + name, Pod: "pod", Name: name}
		target.Update(observed.Host{Mounted: true, Top: mount.Stack{Entry: mount.Entry{Device: uint64(i + 1), Root: "/", Type: "fuse.s3fs", Source: "s3fs"}}})
		pod.Targets = append(pod.Targets, target)
	}
	inContainer := func(device uint64, source string) []match {
		return pod.matches("c", mount.Entry{Device: device, Root: "/dir", Path: "/data", Type: "fuse.s3fs", Source: source})
	}
	assert.Equal(t, []match{{target: &pod.Targets[1], subPath: "dir", evidence: byDevice}}, inContainer(2, "s3fs"))
	assert.Len(t, inContainer(9, "s3fs"), 2, "either's old mount")
	assert.Empty(t, inContainer(9, "another"))
	pod.Owners = map[uint64]volume.ID{9: {}}
	assert.Empty(t, inContainer(9, "s3fs"), "a hostPath's")
}
