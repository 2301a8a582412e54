package node

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

// Name is the node's name in vol_data.json.
const Name = "node"

// Node is one test's node. Nodes do not disturb each other.
type Node struct {
	Dir         string // a shared tmpfs that holds all below; tests may add to it
	KubeletDir  string
	StateDir    string // a tmpfs of its own
	ProviderDir string
	// Wrapper, if set, is a program with arguments through which monitors are started.
	Wrapper []string
	// Binary, if set, is run in place of MonitorBinary.
	Binary string

	t       T
	testbed string
	serial  atomic.Int64

	mu        sync.Mutex
	processes map[*process]struct{}
}

// New makes an empty node, or skips the test outside a sandbox.
func New(t T) *Node {
	t.Helper()
	sandbox.Need(t)
	testbed := TestbedBinary(t)
	dir, err := os.MkdirTemp("", "n")
	must(t, err)
	n := &Node{
		Dir: dir, KubeletDir: dir + "/kubelet", StateDir: dir + "/state", ProviderDir: dir + "/providers",
		t: t, testbed: testbed, processes: map[*process]struct{}{},
	}
	must(t, mountTmpfs(dir, "mode=755"))
	t.Cleanup(n.close)
	for _, sub := range []string{"kubelet/pods", "kubelet/plugins", "kubelet/plugins_registry", "state", "providers", "rootfs"} {
		must(t, os.MkdirAll(filepath.Join(dir, sub), 0o750))
	}
	must(t, mountTmpfs(n.StateDir, "mode=700"))
	return n
}

// HostPath makes a new directory on the node, outside kubelet's.
func (n *Node) HostPath() string {
	n.t.Helper()
	dir := filepath.Join(n.Dir, n.unique("host"))
	must(n.t, os.Mkdir(dir, 0o755))
	return dir
}

// unique returns a name that no other caller on this node gets.
func (n *Node) unique(prefix string) string { return fmt.Sprint(prefix, n.serial.Add(1)) }

func (n *Node) close() {
	n.killAll()
	if err := unix.Unmount(n.Dir, unix.MNT_DETACH); err != nil {
		n.t.Errorf("detaching the node's directory %s: %v", n.Dir, err)
	}
	if err := os.Remove(n.Dir); err != nil {
		n.t.Errorf("removing the node's directory: %v", err)
	}
}

func mountTmpfs(dir, options string) error {
	if err := unix.Mount("node", dir, "tmpfs", 0, options); err != nil {
		return fmt.Errorf("mounting a tmpfs on %s: %w", dir, err)
	}
	if err := unix.Mount("", dir, "", unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("sharing %s: %w", dir, err)
	}
	return nil
}
