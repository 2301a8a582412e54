package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
)

func TestBadInputGivesOneClearError(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	file := n.Dir + "/file"
	require.NoError(t, os.WriteFile(file, []byte("pause: true"), 0o644))
	live := n.StartDriver(driver.Config{}).Endpoint
	for _, tc := range []struct{ flags, want string }{
		{"--nonsense", "unknown flag: --nonsense"},
		{"extra", `unknown command "extra"`},
		{"--poll-interval=0", `"--poll-interval" flag: it must be positive`},
		{"--probe-timeout=5", "missing unit"},
		{"--logging-format=xml", `neither "text" nor "json"`},
		{"--heal=a/b", `--heal: "a/b"`},
		{"--parallel-repairs=0", "at least 1"},
		{"--kubelet-dir=" + n.Dir, "is not kubelet's directory"},
		{"--state-dir=" + file + "/state", "--state-dir"},
		{"--provider-dir=" + file, "is not a directory"},
		{"--relay-dir=" + n.ProviderDir, "--relay-dir"},
		{"--config=" + file, `unknown field "pause"`},
		{"--config=" + n.Dir + "/absent", "no such file"},
		{"--csi-address=" + live, "go together"},
		{"--csi-address=tcp://host:1 --csi-listen=" + n.Dir + "/p.sock", "neither a path nor"},
		{"--csi-address=" + file + " --csi-listen=" + n.Dir + "/p.sock", "is not a socket"},
		{"--csi-address=unix://" + live + " --csi-listen=" + live, "driver's own socket"},
		{"--csi-address=" + n.Dir + "/d.sock --csi-listen=" + live, "another process listens"},
		{"--csi-address=" + live + " --csi-listen=" + n.Dir + "/absent/p.sock", "absent"},
		{"--csi-address=" + live + " --csi-listen=" + file, file},
	} {
		cmd := n.Command("run", append([]string{"--provider-dir=" + n.ProviderDir}, strings.Fields(tc.flags)...)...)
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, 1, cmd.ProcessState.ExitCode(), tc.flags)
		assert.Contains(t, string(output), tc.want, tc.flags)
		assert.Equal(t, 1, strings.Count(string(output), "\n"), "%s gave %s", tc.flags, output)
	}
	assert.FileExists(t, file)
}

func TestErrorAtTheStartIsJSONToo(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	m := n.LaunchMonitor("--kubelet-dir=" + n.Dir)
	assert.Equal(t, 1, m.Wait())
	var line struct{ Err string }
	require.NoError(t, json.Unmarshal([]byte(m.Log()), &line))
	assert.Contains(t, line.Err, "is not kubelet's directory")
}

func TestTextLogHasTheSameEvents(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	m := n.LaunchMonitor("--logging-format=text")
	node.Eventually(t, "the monitor starts", func() bool { return strings.Contains(m.Log(), `event="MonitorStarted" node="node"`) })
	m.Stop()
}

func TestEverySpellingOfAnAddressReachesTheDriver(t *testing.T) {
	for _, scheme := range []string{"", "unix:", "unix://"} {
		t.Run(scheme, func(t *testing.T) {
			b := newBed(t, driver.Config{})
			b.restart("--csi-address="+scheme+b.driver.Endpoint, "--csi-listen="+scheme+b.driver.ProxySocket)
			v, _, _ := b.app()
			b.killAndRecover(v)
		})
	}
}
