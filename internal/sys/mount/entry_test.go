package mount

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func entry(t *testing.T, line string) Entry {
	e, ok := parseEntry(line)
	require.True(t, ok, line)
	return e
}

func TestLustreClientIsNoDisk(t *testing.T) {
	client := entry(t, "40 1 3442:123456 / /mnt rw - lustre 10.0.0.9@tcp:/fsx rw,flock")
	assert.False(t, client.BlockBacked())
	assert.True(t, client.Remote())
	assert.True(t, entry(t, "40 1 8:16 / /mnt rw - lustre /dev/sdb ro").BlockBacked(), "a server's target")
}

func TestOverlayNamesItsLayers(t *testing.T) {
	assert.Equal(t, []string{"/data/a b", "/image", "/up"},
		entry(t, `40 1 0:50 / /m rw - overlay none rw,lowerdir=/data/a\040b:/image,upperdir=/up,workdir=/work`).OverlayLayers())
	assert.Equal(t, []string{"/a", "/b"}, entry(t, "40 1 0:50 / /m rw - overlay none ro,lowerdir+=/a,lowerdir+=/b").OverlayLayers())
}

func TestPileIsGroupedByTheCallThatMountedIt(t *testing.T) {
	live := func(device uint64) Entry { return Entry{Device: device, Type: "ceph", Root: "/"} }
	snapshot := func(device uint64) Entry { return Entry{Device: device, Type: "ceph", Root: "/.snap/1"} }
	placeholder := Entry{Type: "fuse", Source: placeholderPrefix + "label"}
	for name, want := range map[string][][]Entry{
		"one call":                 {{snapshot(1), live(1)}},
		"a call that was repeated": {{snapshot(2), live(2)}, {snapshot(1), live(1)}},
		"on the old top mount":     {{snapshot(2), live(2)}, {snapshot(1)}},
		"on a placeholder":         {{snapshot(2), live(2)}, {placeholder}},
		"the same bind twice":      {{live(1)}, {live(1)}},
	} {
		var pile []Entry
		for _, group := range want {
			pile = append(pile, group...)
		}
		assert.Equal(t, want, Groups(pile), name)
	}
}
