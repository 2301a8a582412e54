package attribution

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

func TestOnlyTheEntriesThatConcernAPodsVolumesAreKept(t *testing.T) {
	bucket := func(id, parent int, device uint64, path string) mount.Entry {
		return mount.Entry{ID: id, Parent: parent, Device: device, Root: "/", Path: path, Type: "fuse.s3fs", Source: "s3fs"}
	}
	other := func(id, parent int, path string) mount.Entry {
		return mount.Entry{ID: id, Parent: parent, Device: uint64(id), Root: "/", Path: path, Type: "tmpfs"}
	}
	id := volume.ID{Driver: "d", Handle: "h"}
	target := Target{Staging: StagingOf(id, nil)}
	target.Place = observed.Place{Volume: id, Kind: volume.Target, Path: "/target", Pod: "uid", Name: "v"}
	target.Update(observed.Host{Mounted: true, Top: mount.Stack{Entry: bucket(99, 1, 50, "/target")}})
	target.OldMounts = []observed.OldMount{{MountID: 8}}
	pod := Pod{Targets: []Target{target}, Owners: map[uint64]volume.ID{50: id}}

	wanted := mount.Table{
		other(1, 0, "/"),
		bucket(2, 1, 50, "/data"), other(3, 2, "/data/nested"),
		bucket(4, 1, 50, "/hidden/data"), other(5, 1, "/hidden"),
		bucket(6, 1, 51, "/stale"),
		{ID: 7, Parent: 1, Device: 7, Path: "/merged", Type: "overlay", SuperOptions: "lowerdir=/data/lower:/x"},
		other(8, 1, "/old"),
	}
	whole := append(mount.Table{}, wanted...)
	whole = append(whole, other(9, 1, "/data-2"), mount.Entry{ID: 10, Parent: 1, Path: "/root", Type: "overlay", SuperOptions: "lowerdir=/x"})
	for i := 100; i < 10_100; i++ { // other pods' volumes, which look the same
		whole = append(whole, bucket(i, 1, uint64(i), fmt.Sprint("/host/", i)))
		pod.Owners[uint64(i)] = volume.ID{Driver: "d", Handle: fmt.Sprint(i)}
	}
	kept := pod.relevant("c", whole)
	require.Len(t, kept, len(wanted))
	assert.Equal(t, wanted, kept)

	copiesIn := func(table mount.Table) observed.Copies {
		pod.Containers = []Container{{Container: volume.Container{ID: "c"}, Table: table}}
		return pod.Copies(0)
	}
	all, few := copiesIn(whole), copiesIn(kept)
	require.Len(t, all.Seen, 2)
	require.Len(t, all.Overlays, 1)
	assert.Equal(t, all.Seen, few.Seen)
	assert.Equal(t, all.Overlays, few.Overlays)
	assert.True(t, few.Visible[8])

	assert.Len(t, pod.relevant("c", whole[len(wanted):]), 1, "an empty table would stand for one that could not be read")
}
