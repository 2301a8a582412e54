package node

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Pod is a pod's directory, volumes and containers.
type Pod struct {
	UID string
	Dir string
	// Cgroups is the naming of the cgroups of containers started from now on.
	Cgroups CgroupDriver

	node *Node

	mu         sync.Mutex
	volumes    []*Volume
	containers []*Container
}

// Claim is what is particular to one pod's use of a volume.
type Claim struct {
	ReadOnly bool
	Context  map[string]string // added to volume_context, as pod information and tokens are
}

// NewPod makes a pod and publishes the given volumes for it, writable.
func (n *Node) NewPod(volumes ...*Volume) *Pod {
	n.t.Helper()
	p, err := n.TryNewPod(volumes...)
	must(n.t, err)
	return p
}

// TryNewPod is NewPod. Even with an error it returns the pod, to be deleted.
func (n *Node) TryNewPod(volumes ...*Volume) (*Pod, error) {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	uid := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	p := &Pod{UID: uid, Dir: filepath.Join(n.KubeletDir, "pods", uid), node: n}
	if err := os.MkdirAll(filepath.Join(p.Dir, "volumes"), 0o750); err != nil {
		return p, err
	}
	for _, v := range volumes {
		if err := p.TryPublish(v, Claim{}); err != nil {
			return p, err
		}
	}
	return p, nil
}

// Target returns the volume's target path in this pod.
func (p *Pod) Target(v *Volume) string {
	return filepath.Join(p.Dir, "volumes/kubernetes.io~csi", v.Name, "mount")
}

// EmptyDir makes a new emptyDir volume and returns its path on the host.
func (p *Pod) EmptyDir() string {
	p.node.t.Helper()
	dir := filepath.Join(p.Dir, "volumes/kubernetes.io~empty-dir", p.node.unique("scratch-"))
	must(p.node.t, os.MkdirAll(dir, 0o777))
	return dir
}

// Publish stages a volume if need be, and publishes it. It may be repeated.
func (p *Pod) Publish(v *Volume, claim Claim) {
	p.node.t.Helper()
	must(p.node.t, p.TryPublish(v, claim))
}

// TryPublish is Publish.
func (p *Pod) TryPublish(v *Volume, claim Claim) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.volumes, v) {
		p.volumes = append(p.volumes, v)
	}
	if err := v.stage(p); err != nil {
		return err
	}
	return v.publish(p, claim)
}

// Delete tears the pod down in kubelet's order: containers, then for each
// volume its subPath binds, its target and, after its last pod, its staging path.
func (p *Pod) Delete() {
	p.node.t.Helper()
	must(p.node.t, p.TryDelete())
}

// TryDelete is Delete. It retries nothing, but may be called again. See [IsBusy].
func (p *Pod) TryDelete() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.containers {
		if err := c.kill(); err != nil {
			return err
		}
	}
	for ; len(p.volumes) > 0; p.volumes = p.volumes[1:] {
		v := p.volumes[0]
		if err := p.removeSubPaths(v.Name); err != nil {
			return err
		}
		if err := v.unpublish(p); err != nil {
			return err
		}
		if err := v.unstage(p); err != nil {
			return err
		}
	}
	if err := p.removeSubPaths("*"); err != nil {
		return err
	}
	return os.RemoveAll(p.Dir)
}

// IsBusy reports whether an unmount failed with EBUSY, be it kubelet's or the driver's.
func IsBusy(err error) bool { return err != nil && strings.Contains(err.Error(), unix.EBUSY.Error()) }
