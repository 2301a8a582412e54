package registry

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// tableBed is an inventory of volumes with one target path each, and a mount table in a file.
type tableBed struct {
	*inventory
	t     *testing.T
	index mount.Index
	lines []string
	woken []string
}

func targetOf(i int) string { return "/k/pods" + kubeletdir.TargetSuffix(fmt.Sprint(i), "v") }

func fuseLine(id, parent, minor int, path string) string {
	return fmt.Sprintf("%d %d 0:%d / %s rw - fuse.s3fs s3fs rw", id, parent, minor, path)
}

func newTableBed(t *testing.T, volumes int) *tableBed {
	b := &tableBed{t: t, lines: []string{"1 1 8:1 / / rw - ext4 /dev/sda rw"}}
	b.inventory = newInventory(func(vol *tracked) { b.woken = append(b.woken, vol.id.Handle) })
	for i := 1; i <= volumes; i++ {
		b.add(placeOf(volume.ID{Driver: "d", Handle: fmt.Sprint(i)}, volume.Target, targetOf(i), targetOf(i)))
		b.lines = append(b.lines, fuseLine(i+1, 1, i, targetOf(i)))
	}
	b.apply(b.read())
	require.Len(t, b.woken, volumes)
	return b
}

func (b *tableBed) read() reading {
	file := filepath.Join(b.t.TempDir(), "mountinfo")
	require.NoError(b.t, os.WriteFile(file, []byte(strings.Join(b.lines, "\n")), 0o600))
	changed, err := b.index.Read(file)
	require.NoError(b.t, err)
	b.woken = nil
	in := reading{table: &b.index, changed: changed}
	(&discovery{}).discover(b.inventory, &in)
	return in
}

func TestNewMountCostsTheSameOnANodeOfAnySize(t *testing.T) {
	work := func(volumes int) float64 {
		b := newTableBed(t, volumes)
		b.apply(b.read())
		b.lines[7] = fuseLine(8, 1, 9999, targetOf(7))
		in := b.read()
		require.Equal(t, []string{targetOf(7)}, in.changed)
		allocations := testing.AllocsPerRun(10, func() { b.apply(in) })
		assert.Equal(t, []string{"7"}, b.woken)
		assert.Equal(t, "7", b.table.owners[unix.Mkdev(0, 9999)].Handle)
		assert.NotContains(t, b.table.owners, unix.Mkdev(0, 7))
		return allocations
	}
	assert.InDelta(t, work(20), work(2000), 20) // the map of owners is copied, in pieces of 1,024
}

func TestChangeElsewhereReachesTheRecordThatItConcerns(t *testing.T) {
	b := newTableBed(t, 3)
	r, device := b.records[targetOf(1)], unix.Mkdev(0, 1)
	with := func(lines ...string) []string {
		b.lines = append(b.lines[:4], lines...)
		b.apply(b.read())
		return b.woken
	}
	onFUSE := func(device uint64) int { return len(b.onFUSE(func(d uint64) bool { return d == device })) }

	assert.Equal(t, []string{"1"}, with(fuseLine(10, 1, 1, "/k/pods/1/volume-subpaths/v/app/0")))
	assert.Len(t, r.SubPaths, 1)
	assert.Zero(t, onFUSE(unix.Mkdev(0, 50)))

	assert.Equal(t, []string{"1"}, with(fuseLine(10, 2, 50, targetOf(1)+"/a/b")))
	assert.Empty(t, r.SubPaths)
	assert.Len(t, r.Submounts, 1)
	assert.Equal(t, 1, onFUSE(unix.Mkdev(0, 50)))

	assert.Equal(t, []string{"1"}, with(fuseLine(10, 1, 60, "/k/pods/1")), "it hides the target path")
	assert.False(t, r.Mounted)

	with(fuseLine(10, 1, 1, "/elsewhere"))
	assert.True(t, r.Mounted)
	shared := b.table.owners
	assert.Empty(t, with())
	assert.Equal(t, r.Volume, b.table.owners[device])
	assert.Equal(t, volume.ID{}, shared[device], "a check may still have the earlier map")
}
