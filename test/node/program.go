package node

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

// Program is one of the machine's own programs, running in a container.
type Program struct {
	*process
	Stdin  io.Writer
	Output *os.File // standard output and error
}

// StartWithSystem is Start for a container that can [Container.Run] the machine's programs.
func (p *Pod) StartWithSystem(mounts ...Mount) *Container {
	p.node.t.Helper()
	mounts = slices.Clone(mounts)
	for _, path := range []string{"/usr", "/lib", "/lib64", "/etc/passwd", "/etc/group", "/dev/null", "/dev/urandom"} {
		mounts = append(mounts, Mount{HostPath: path, Path: path, Options: container.Options{ReadOnly: true}})
	}
	return p.Start(mounts...)
}

// Run starts a program in a container that has the system. Its children end with it.
func (c *Container) Run(name string, args ...string) *Program {
	t, p := c.t, c.pod
	t.Helper()
	path, err := filepath.EvalSymlinks(sandbox.NeedProgram(t, name))
	must(t, err)
	// The line of input says that it is in its cgroup, which its children must inherit.
	enter := []string{"-c", `read -r _ && exec "$@"`, name, sandbox.NeedProgram(t, "nsenter"), fmt.Sprint("--target=", c.PID()), "--mount", path}
	cmd := exec.Command("sh", append(enter, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, err := cmd.StdinPipe()
	must(t, err)
	output, input, err := os.Pipe()
	must(t, err)
	defer input.Close()
	t.Cleanup(func() { _ = output.Close() })
	cmd.Stdout, cmd.Stderr = input, input
	must(t, cmd.Start())

	started := p.node.adopt(cmd, func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		c.cgroup.remove()
	})
	must(t, c.cgroup.enter(p.node, started.PID()))
	_, err = fmt.Fprintln(stdin)
	must(t, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.containers = append(p.containers, &Container{process: started})
	return &Program{started, stdin, output}
}
