// Package operator tests what operators and driver authors use, against the real binary.
package operator

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) {
	// Package subprocess hands on the environment, which must not lead to a real cluster.
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	sandbox.MainOffline(m)
}

// hostile would clear a terminal, retitle it, turn its text around and start a line.
const hostile = "a\x1b[2J\x1b]0;x\x07\u009b1m\u202e\"\t\r\nOK: forged"

// bed is a node with a driver.
type bed struct {
	*node.Node
	t      *testing.T
	driver *node.Driver
}

func newBed(t *testing.T) *bed {
	t.Helper()
	t.Parallel()
	n := node.New(t)
	return &bed{Node: n, t: t, driver: n.StartDriver(driver.Config{})}
}

// proxy starts a monitor in front of the driver.
func (b *bed) proxy(flags ...string) *node.Monitor {
	return b.StartMonitor(append(b.driver.UseProxy(), flags...)...)
}

// app returns a volume that holds "file", and a pod whose container has it at /data.
func (b *bed) app(handle string) (*node.Volume, *node.Pod, *node.Container) {
	v := b.driver.NewVolume(node.VolumeSpec{Handle: handle})
	v.Seed("file", "text")
	pod := b.NewPod(v)
	return v, pod, pod.Start(node.Mount{Volume: v, Path: "/data"})
}

type result struct {
	out, err string
	code     int
}

// run requires the command to end, and its output to be closed.
func run(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &errOut, node.WaitLimit
	require.NoError(t, cmd.Start())
	ctx, cancel := context.WithTimeout(t.Context(), 5*node.WaitLimit)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	require.NotErrorIs(t, cmd.Wait(), exec.ErrWaitDelay)
	return result{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

// exits runs a subcommand, and requires its exit status.
func (b *bed) exits(code int, subcommand string, args ...string) result {
	b.t.Helper()
	r := run(b.t, b.Command(subcommand, args...))
	require.Equal(b.t, code, r.code, "%s%s", r.out, r.err)
	return r
}

type nodeStatus struct {
	Monitors     []report.Status
	Unresponsive []string
}

func (b *bed) status() (s nodeStatus) {
	b.t.Helper()
	require.NoError(b.t, json.Unmarshal([]byte(b.exits(0, "status", "-o", "json").out), &s))
	return s
}

// awaitVolume waits until the oldest monitor shows the volume as wanted.
func (b *bed) awaitVolume(v *node.Volume, wanted func(report.VolumeStatus) bool) (found report.VolumeStatus) {
	b.t.Helper()
	node.Eventually(b.t, "the status of "+v.Handle, func() bool {
		for _, found = range b.status().Monitors[0].Volumes {
			if found.Handle == v.Handle && wanted(found) {
				return true
			}
		}
		return false
	})
	return found
}

func healthy(v report.VolumeStatus) bool { return v.Condition == "Healthy" }

func works(c *node.Container) bool {
	_, err := c.Read("/data/file")
	return err == nil
}
