package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/control"
)

// Mount is a volumeMount, of either Volume or HostPath.
type Mount struct {
	Volume   *Volume
	HostPath string // such as Node.HostPath or Pod.EmptyDir return
	SubPath  string
	Path     string // in the container
	Options  container.Options
}

// ContainerSpec describes a container.
type ContainerSpec struct {
	Name   string // unique if empty; reuse a name to restart a container
	Mounts []Mount
	Hold   container.Step // where to stop until Resume
	User   container.User
}

// Container is a running application with a mount namespace of its own.
type Container struct {
	*process
	*app.Client // nil while the container is held
	Spec        ContainerSpec

	pod    *Pod
	cgroup cgroup
	stdin  io.WriteCloser
	stdout io.Reader
	stderr bytes.Buffer
}

// Start starts a container with the given mounts.
func (p *Pod) Start(mounts ...Mount) *Container {
	p.node.t.Helper()
	return p.StartSpec(ContainerSpec{Mounts: mounts})
}

// StartSpec starts a container, and returns once its application runs or it is held.
func (p *Pod) StartSpec(spec ContainerSpec) *Container {
	p.node.t.Helper()
	c, err := p.TryStart(spec)
	must(p.node.t, err)
	return c
}

// TryStart is StartSpec.
func (p *Pod) TryStart(spec ContainerSpec) (*Container, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	spec.Name = cmp.Or(spec.Name, p.node.unique("app-"))
	c := &Container{Spec: spec, pod: p, cgroup: p.newCgroup()}
	binds, err := p.binds(spec)
	if err == nil {
		err = c.launch(container.Spec{Root: filepath.Join(p.node.Dir, "rootfs"), Binds: binds, Hold: spec.Hold, User: spec.User})
	}
	if err != nil {
		return nil, fmt.Errorf("starting container %s: %w", spec.Name, err)
	}
	p.containers = append(p.containers, c)
	return c, nil
}

// Exec starts one more application in the container.
func (c *Container) Exec() *Container {
	c.t.Helper()
	return c.join(container.Spec{})
}

// ExecUnsharing starts a process in the container and holds it. At Resume it
// makes a mount namespace of its own, and becomes an application.
func (c *Container) ExecUnsharing() *Container {
	c.t.Helper()
	return c.join(container.Spec{Unshare: true, Hold: container.BeforeUnshare})
}

func (c *Container) join(spec container.Spec) *Container {
	c.t.Helper()
	c.pod.mu.Lock()
	defer c.pod.mu.Unlock()
	other := &Container{Spec: c.Spec, pod: c.pod, cgroup: c.cgroup}
	other.Spec.Hold, spec.Join, spec.User = spec.Hold, c.PID(), c.Spec.User
	must(c.t, other.launch(spec))
	c.pod.containers = append(c.pod.containers, other)
	return other
}

// Fork has the application start a child that inherits a held file, and returns the child's PID.
func (c *Container) Fork(path string) int {
	c.t.Helper()
	pid, err := c.Client.Fork(path)
	must(c.t, err)
	must(c.t, c.cgroup.enter(c.pod.node, pid)) // only a real cgroup is inherited
	return pid
}

// Resume lets a held container go on, and returns once its application runs.
func (c *Container) Resume() {
	c.t.Helper()
	c.Spec.Hold = ""
	must(c.t, c.advance())
}

func (c *Container) launch(spec container.Spec) error {
	text, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	n := c.pod.node
	cmd := exec.Command(n.testbed, "container", "-spec", string(text))
	if spec.Join == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	}
	cmd.Stderr = &c.stderr
	if c.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if c.stdout, err = cmd.StdoutPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.process = n.adopt(cmd, c.cgroup.remove)
	if err := c.cgroup.enter(n, c.PID()); err != nil {
		return cmp.Or(c.kill(), err)
	}
	return c.advance()
}

// advance lets the set-up run to its next stop.
func (c *Container) advance() error {
	_, _ = c.stdin.Write([]byte{'\n'}) // If it has ended, the read says so.
	if control.AwaitReady(c.stdout) != nil {
		if err := c.kill(); err != nil {
			return err
		}
		return fmt.Errorf("the set-up failed: %s", bytes.TrimSpace(c.stderr.Bytes()))
	}
	if c.Spec.Hold == "" {
		c.Client = app.NewClient(c.stdout, c.stdin)
	}
	return nil
}

// binds does kubelet's part of the mounts, and orders them as a runtime does.
func (p *Pod) binds(spec ContainerSpec) ([]container.Bind, error) {
	var binds []container.Bind
	for i, m := range spec.Mounts {
		source, name := m.HostPath, filepath.Base(m.HostPath)
		if m.Volume != nil {
			source, name = p.Target(m.Volume), m.Volume.Name
		}
		if m.SubPath != "" {
			var err error
			if source, err = p.bindSubPath(filepath.Join(source, m.SubPath), name, spec.Name, i); err != nil {
				return nil, fmt.Errorf("preparing subPath %s: %w", m.SubPath, err)
			}
		}
		binds = append(binds, container.Bind{Source: source, Path: m.Path, Options: m.Options})
	}
	slices.SortStableFunc(binds, func(a, b container.Bind) int { return strings.Count(a.Path, "/") - strings.Count(b.Path, "/") })
	return binds, nil
}
