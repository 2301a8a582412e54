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
}

// Container is a running application with a mount namespace of its own.
type Container struct {
	*process
	*app.Client // nil while the container is held
	Spec        ContainerSpec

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
	c := &Container{Spec: spec}
	if err := p.launch(c); err != nil {
		return nil, fmt.Errorf("starting container %s: %w", spec.Name, err)
	}
	p.containers = append(p.containers, c)
	return c, nil
}

// Resume lets a held container go on, and returns once its application runs.
func (c *Container) Resume() {
	c.t.Helper()
	c.Spec.Hold = ""
	must(c.t, c.advance())
}

func (p *Pod) launch(c *Container) error {
	binds, err := p.binds(c.Spec)
	if err != nil {
		return err
	}
	spec, err := json.Marshal(container.Spec{Root: filepath.Join(p.node.Dir, "rootfs"), Binds: binds, Hold: c.Spec.Hold})
	if err != nil {
		return err
	}
	cmd := exec.Command(p.node.testbed, "container", "-spec", string(spec))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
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
	cgroup := p.newCgroup()
	c.process = p.node.adopt(cmd, cgroup.remove)
	if err := cgroup.enter(p.node, c.PID()); err != nil {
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
