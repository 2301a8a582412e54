package node

import (
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/moby/sys/mountinfo"
)

// Table is a mount table, or a part of one.
type Table []*mountinfo.Info

// Mounts returns the host's mounts under this node's kubelet directory.
func (n *Node) Mounts() Table {
	n.t.Helper()
	// The kernel may skip a line while other nodes' mounts change, so ask until two answers agree.
	var last, table Table
	Eventually(n.t, "the mount table to hold still", func() bool {
		last, table = table, append(Table{}, readTable(n.t, os.Getpid(), mountinfo.PrefixFilter(n.KubeletDir))...)
		return last != nil && slices.EqualFunc(last, table, func(a, b *mountinfo.Info) bool { return a.ID == b.ID })
	})
	return table
}

// Mounts returns the container's mount table.
func (c *Container) Mounts() Table {
	c.t.Helper()
	return readTable(c.t, c.PID(), nil)
}

func readTable(t T, pid int, filter mountinfo.FilterFunc) Table {
	t.Helper()
	file, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	must(t, err)
	defer func() { _ = file.Close() }()
	table, err := mountinfo.GetMountsFromReader(file, filter)
	must(t, err)
	return table
}

// At returns the mounts on a path. More than one means that they are stacked.
func (t Table) At(path string) Table {
	return slices.DeleteFunc(slices.Clone(t), func(m *mountinfo.Info) bool { return m.Mountpoint != path })
}

// Shape describes each mount by what a repair must keep: its path, root, type,
// flags and kind of propagation. It is sorted, for comparing before with after.
func (t Table) Shape() []string {
	shape := make([]string, len(t))
	for i, m := range t {
		propagation := peerGroup.ReplaceAllString(m.Optional, "")
		shape[i] = fmt.Sprintf("%s root=%s type=%s %s [%s]", m.Mountpoint, m.Root, m.FSType, m.Options, propagation)
	}
	slices.Sort(shape)
	return shape
}

var peerGroup = regexp.MustCompile(`:\d+`)
