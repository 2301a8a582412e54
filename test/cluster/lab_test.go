//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

const (
	// suiteLimit ends every command and wait, so that a hang fails in time to take the cluster down.
	suiteLimit = 9 * time.Minute
	waitLimit  = 90 * time.Second
)

// lab is the running cluster, as one test sees it.
type lab struct {
	*testing.T
	ctx context.Context
	dir string
	// monitorUID is that of the monitor's latest pod. Kubelet keeps the logs of earlier ones for a while.
	monitorUID *string
}

func startLab(t *testing.T) lab {
	if os.Getuid() != 0 {
		sandbox.Missing(t, "root")
	}
	for _, program := range []string{"containerd", "runc", "busybox", "kubelet", "kube-apiserver", "kubectl", "etcd", "helm"} {
		sandbox.NeedProgram(t, program)
	}
	dir, err := os.MkdirTemp("", "lab") // short, for the sockets in it
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), suiteLimit)
	t.Setenv("KUBE_LAB_LIFETIME", fmt.Sprint((suiteLimit + time.Minute).Seconds()))
	t.Cleanup(func() {
		cancel()
		output, err := exec.Command("./kube-lab", "down", dir).CombinedOutput()
		if assert.NoError(t, err, "%s", output) && !t.Failed() {
			assert.NoError(t, os.RemoveAll(dir))
		} else {
			t.Logf("the cluster's logs are in %s", dir)
		}
	})
	l := lab{t, ctx, dir, new(string)}
	l.must(l.command("", "./kube-lab", "up", dir))
	l.must(l.node("ctr", "-n", "k8s.io", "images", "import", "../../dist/csi-medic-image.tar"))
	root := t.TempDir()
	l.must(l.command("", "cp", "../../bin/testbed", sandbox.NeedProgram(t, "busybox"), root))
	l.must(l.command("", "./kube-lab", "image", dir, "testbed:dev", root, "/busybox sleep inf"))
	return l
}

// step runs a subtest, and shows the monitor's log if it fails.
func (l lab) step(name string, test func(lab)) {
	l.Run(name, func(t *testing.T) {
		l.T = t
		defer func() {
			if t.Failed() {
				pods, _ := l.node("kubectl", "get", "pods", "-A")
				t.Logf("%s\n%s", pods, l.monitorLog())
			}
		}()
		test(l)
	})
}

func (l lab) command(input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(l.ctx, 2*waitLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &stderr, time.Second
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func (l lab) node(args ...string) (string, error) {
	return l.command("", append([]string{"./kube-lab", "exec", l.dir}, args...)...)
}

// background starts a program on the node, where it ends with the cluster.
func (l lab) background(args ...string) {
	l.Helper()
	log := filepath.Join(l.dir, filepath.Base(args[0])+".log")
	l.must(l.node(append([]string{"sh", "-c", `"$@" >>"$0" 2>&1 &`, log}, args...)...))
}

func (l lab) must(output string, err error) string {
	l.Helper()
	require.NoError(l, err)
	return output
}

func (l lab) kubectl(args ...string) string {
	l.Helper()
	return l.must(l.node(append([]string{"kubectl"}, args...)...))
}

func (l lab) apply(documents ...string) {
	l.Helper()
	l.must(l.command(strings.Join(documents, "\n---\n"), "./kube-lab", "exec", l.dir, "kubectl", "apply", "-f", "-"))
}

func (l lab) await(what string, holds func() bool) {
	l.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(200 * time.Millisecond) {
		require.True(l, time.Now().Before(deadline) && l.ctx.Err() == nil, "waiting for %s", what)
	}
}

// awaitOutput waits until kubectl prints something that contains want.
func (l lab) awaitOutput(want string, args ...string) {
	l.Helper()
	l.await(fmt.Sprintf("%q from kubectl %v", want, args), func() bool {
		output, _ := l.node(append([]string{"kubectl"}, args...)...)
		return strings.Contains(output, want)
	})
}

// onNode returns where a path of the node's lies outside it.
func (l lab) onNode(path string) string { return filepath.Join(l.dir, "root", path) }

// mounts returns the lines of the node's mount table that contain text.
func (l lab) mounts(text string) (lines []string) {
	for line := range strings.Lines(l.must(l.node("cat", "/proc/1/mountinfo"))) {
		if strings.Contains(line, text) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}
