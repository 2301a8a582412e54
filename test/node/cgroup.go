package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

// CgroupDriver is a way of naming a pod's cgroups.
type CgroupDriver int

// Kubelet's two cgroup drivers.
const (
	Cgroupfs CgroupDriver = iota // podUID/ID
	Systemd                      // kubepods-besteffort-podUID_with_underscores.slice/cri-containerd-ID.scope
)

// cgroup is the name of a container's cgroup. It is a real one where the
// sandbox has a hierarchy to write in, and else a file bound over /proc/PID/cgroup.
type cgroup string

func (p *Pod) newCgroup() cgroup {
	id := digest(rand.Text())
	if p.Cgroups == Systemd {
		return cgroup(fmt.Sprintf("kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod%s.slice/cri-containerd-%s.scope",
			strings.ReplaceAll(p.UID, "-", "_"), id))
	}
	return cgroup(fmt.Sprintf("kubepods/besteffort/pod%s/%s", p.UID, id))
}

// ID returns the runtime's ID of the container, which is in its cgroup's name.
func (c *Container) ID() string {
	return strings.TrimSuffix(strings.TrimPrefix(filepath.Base(string(c.cgroup)), "cri-containerd-"), ".scope")
}

// dir returns the directory of a real cgroup, or "".
func (c cgroup) dir() string {
	if sandbox.Cgroup() == "" {
		return ""
	}
	return filepath.Join(sandbox.Cgroup(), string(c))
}

// enter puts a process into the cgroup.
func (c cgroup) enter(n *Node, pid int) error {
	if dir := c.dir(); dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "cgroup.procs"), fmt.Append(nil, pid), 0)
	}
	file := filepath.Join(n.Dir, n.unique("cgroup"))
	if err := os.WriteFile(file, fmt.Appendf(nil, "0::/%s\n", c), 0o444); err != nil {
		return err
	}
	// The kernel drops this mount when the process is reaped.
	if err := unix.Mount(file, fmt.Sprintf("/proc/%d/cgroup", pid), "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("binding a cgroup file for process %d: %w", pid, err)
	}
	return nil
}

// remove removes the cgroup of a container that has ended, and its pod's if that is now empty.
func (c cgroup) remove() {
	if dir := c.dir(); dir != "" {
		_ = unix.Rmdir(dir) // The sandbox removes what is left.
		_ = unix.Rmdir(filepath.Dir(dir))
	}
}

// Adopt puts a process that is no container, such as a sandbox's own, into the pod's cgroup.
func (p *Pod) Adopt(pid int) {
	p.node.t.Helper()
	must(p.node.t, p.newCgroup().enter(p.node, pid))
}
