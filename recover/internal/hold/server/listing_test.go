package server

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
)

func TestFsyncOfADirectoryOpenedBeforeTheDeathFails(t *testing.T) {
	table := newNodes(Filesystem{}, func() {})
	// It is gone, so a request that is let through gets ESTALE without the need for a mount.
	dir := &node{table: table, id: proc.FUSENode{ID: 2}, kind: unix.S_IFDIR, name: name{gone: true}}
	earlier := table.number()
	from := &successor{since: table.number()}
	fsync := func(n *node, handle uint64) error {
		r := &wire.Request{Op: wire.Fsyncdir, Handle: handle, HasHandle: true}
		_, err := call{Request: r, node: n, nodes: table, from: from}.do()
		return err
	}

	for _, handle := range []uint64{0, 1, 0x7f0000001000, math.MaxUint64} {
		assert.ErrorIs(t, fsync(dir, handle), unix.EIO, "the dead daemon's handle %#x", handle)
	}
	assert.ErrorIs(t, fsync(dir, earlier), unix.EIO, "a handle from an earlier successor")
	assert.ErrorIs(t, fsync(nil, 1), unix.EIO, "an unknown directory")
	assert.ErrorIs(t, fsync(dir, table.number()), unix.ESTALE, "a handle from the present mount")
}
