package node

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Monitor is a run of "csi-medic run". To restart it, start another.
type Monitor struct {
	*process
	// Stdin is the monitor's standard input, to be closed under --subprocess.
	Stdin io.Closer

	log      log
	stateDir string
}

// StartMonitor starts the monitor on this node's directories, and waits for MonitorStarted.
func (n *Node) StartMonitor(flags ...string) *Monitor {
	n.t.Helper()
	m := n.LaunchMonitor(flags...)
	AwaitCount[event.MonitorStarted](m, 1)
	return m
}

// LaunchMonitor is StartMonitor without the wait, for a monitor that may not start.
//
// The test fails if the monitor reports a race, or if it starts and writes a
// line that is not JSON. Its log is shown when the test fails.
func (n *Node) LaunchMonitor(flags ...string) *Monitor {
	n.t.Helper()
	m := &Monitor{stateDir: n.StateDir}
	races := filepath.Join(n.Dir, n.unique("race"))
	cmd := n.Command("run", append([]string{"--logging-format=json", "--provider-dir=" + n.ProviderDir}, flags...)...)
	if len(n.Wrapper) > 0 {
		cmd.Path, cmd.Args = n.Wrapper[0], slices.Concat(n.Wrapper, cmd.Args)
	}
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0 log_path="+races)
	cmd.Stderr = &m.log
	cmd.WaitDelay = time.Second // for a child that has inherited the log
	stdin, err := cmd.StdinPipe()
	must(n.t, err)
	must(n.t, cmd.Start())
	m.Stdin, m.process = stdin, n.adopt(cmd, m.log.end)
	n.t.Cleanup(func() { m.finish(races) })
	return m
}

// Descriptors counts the open descriptors, except for one of each directory of state. The monitor
// keeps those open from their first use, which may be at any outage.
func (m *Monitor) Descriptors() int {
	dir := fmt.Sprintf("/proc/%d/fd", m.PID())
	entries, err := os.ReadDir(dir)
	must(m.t, err)
	kept := map[string]bool{}
	for _, entry := range entries {
		path, _ := os.Readlink(filepath.Join(dir, entry.Name())) // it may have been closed since
		if filepath.Dir(path) == m.stateDir {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				kept[path] = true
			}
		}
	}
	return len(entries) - len(kept)
}

// Command prepares any subcommand of csi-medic, with this node's --kubelet-dir
// and --state-dir, and with no way to find an API server in its environment.
func (n *Node) Command(subcommand string, args ...string) *exec.Cmd {
	n.t.Helper()
	args = append([]string{subcommand, "--kubelet-dir=" + n.KubeletDir, "--state-dir=" + n.StateDir}, args...)
	binary := n.Binary
	if binary == "" {
		binary = MonitorBinary(n.t)
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "KUBERNETES_") || strings.HasPrefix(setting, "KUBECONFIG=")
	})
	cmd.Env = append(cmd.Env, "NODE_NAME="+Name, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Stop sends SIGTERM, and fails the test unless the monitor exits with 0.
func (m *Monitor) Stop() {
	m.t.Helper()
	m.Signal(unix.SIGTERM)
	if m.Wait() != 0 {
		m.t.Fatalf("after SIGTERM the monitor ended with %s", m.cmd.ProcessState)
	}
}

// Log returns all that the monitor has written to standard error.
func (m *Monitor) Log() string { return m.log.String() }

// finish ends the monitor and reports what it did wrong. The node waits for its end.
func (m *Monitor) finish(races string) {
	malformed := m.log.malformedLines()
	if m.t.Failed() && !m.Running() {
		m.t.Logf("monitor %d had ended: %s", m.PID(), m.cmd.ProcessState)
	}
	m.Signal(unix.SIGKILL)
	reports, _ := filepath.Glob(races + ".*")
	for _, path := range reports {
		report, _ := os.ReadFile(path)
		m.t.Errorf("the monitor has a data race:\n%s", report)
	}
	if len(malformed) > 0 && len(All[event.MonitorStarted](m)) > 0 {
		m.t.Errorf("the monitor wrote %d malformed lines; the first: %v", len(malformed), malformed[0])
	}
	if m.t.Failed() {
		m.t.Logf("log of monitor %d:\n%s", m.PID(), m.Log())
	}
}
