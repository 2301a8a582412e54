package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// providerNode is a node with two provider directories, and the path of the provider "vault" in each.
type providerNode struct {
	*node.Node
	t        *testing.T
	old, new string
	// address is the HTTP endpoint of the latest monitor.
	address string
}

func newProviderNode(t *testing.T) *providerNode {
	t.Parallel()
	n := node.New(t)
	return &providerNode{Node: n, t: t, old: n.ProviderDir + "/vault.sock", new: n.HostPath() + "/vault.sock"}
}

func (n *providerNode) monitor(flags ...string) *node.Monitor {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(n.t, err)
	n.address = free.Addr().String()
	require.NoError(n.t, free.Close())
	return n.StartMonitor(append(flags, "--poll-interval=1h", "--provider-dir="+filepath.Dir(n.new), "--http-endpoint="+n.address)...)
}

func (n *providerNode) provider(path string) *provider.Provider {
	p, err := provider.Start(path)
	require.NoError(n.t, err)
	n.t.Cleanup(p.Kill)
	return p
}

func (n *providerNode) driver() *provider.Driver {
	d := provider.NewDriver(filepath.Dir(n.old), filepath.Dir(n.new))
	n.t.Cleanup(d.Close)
	return d
}

func (n *providerNode) requireAnswer(d *provider.Driver, from string) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), node.WaitLimit)
	defer cancel()
	path, err := d.Ask(ctx, "vault")
	require.NoError(n.t, err)
	require.Equal(n.t, from, path)
}

func (n *providerNode) requireStuck(d *provider.Driver) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), node.WaitLimit)
	defer cancel()
	require.NoError(n.t, d.AwaitStuck(ctx, "vault"))
}

func (n *providerNode) run(command string, args ...string) string {
	n.t.Helper()
	output, err := n.Command(command, args...).CombinedOutput()
	require.NoError(n.t, err, "%s", output)
	return string(output)
}

func (n *providerNode) awaitStatus(pattern string) {
	n.t.Helper()
	node.Eventually(n.t, "a status like "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(n.run("status")) })
}

func (n *providerNode) metrics() string {
	reply, err := http.Get("http://" + n.address + "/metrics")
	require.NoError(n.t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	require.NoError(n.t, err)
	return string(page)
}

func TestStuckDriverIsReportedAndThenCuredThroughEveryRestart(t *testing.T) {
	n := newProviderNode(t)
	const unserved = `csi_medic_provider_old_sockets{node="node",provider="vault",served="false"} `
	p, d := n.provider(n.old), n.driver()
	m := n.monitor()
	n.requireAnswer(d, n.old)
	p.Stop()
	p = n.provider(n.new)
	assert.Equal(t, n.old, node.Await[event.OldSocketNotServed](m).Path)
	n.awaitStatus(`(?s)vault +Moved .*vault +` + n.old + ` +a driver that was using it is stuck: turn on --serve-old-sockets`)
	assert.Contains(t, n.metrics(), unserved+"1")
	n.requireStuck(d)

	for _, end := range []func(*node.Monitor){(*node.Monitor).Stop, (*node.Monitor).Kill, (*node.Monitor).Stop} {
		end(m)
		m = n.monitor("--serve-old-sockets")
		n.requireAnswer(d, n.new)
		assert.Empty(t, node.All[event.ProviderMoved](m))
	}
	assert.Regexp(t, `(?s)vault +Up .*vault +`+n.old+` +served\n`, n.run("status"))
	assert.Contains(t, n.metrics(), unserved+"0")

	p.Stop()
	n.provider(n.old)
	n.requireAnswer(d, n.old)
	node.AwaitCount[event.OldSocketServed](m, 2)
	m.Stop()
	n.requireAnswer(d, n.old)
	assert.NoFileExists(t, n.new)
}

func TestMonitorsThatOverlapServeOneSocketAndSurviveAKill(t *testing.T) {
	n := newProviderNode(t)
	n.provider(n.new)
	first := n.monitor("--serve-old-sockets", "--moved-providers=vault")
	d := n.driver()
	n.requireAnswer(d, n.new)
	second := n.monitor("--serve-old-sockets")
	assert.Empty(t, node.All[event.OldSocketServed](second))
	first.Kill()
	node.Await[event.OldSocketServed](second)
	n.requireAnswer(d, n.new)
	assert.Equal(t, []event.ProviderFound{{Provider: event.Provider{Name: "vault", Socket: n.new}}}, node.All[event.ProviderFound](second))
	assert.Empty(t, node.All[event.ProviderMoved](second))

	assert.Contains(t, n.run("forget", "vault"), "only its old sockets are forgotten")
	assert.NoFileExists(t, n.old)
}

func TestProviderStaysDownAcrossRestartsUntilItIsForgotten(t *testing.T) {
	n := newProviderNode(t)
	relay := "--relay-dir=" + n.Dir + "/relay"
	const down = `csi_medic_provider_up{node="node",provider="vault"} 0`
	p := n.provider(n.new)
	m := n.monitor()
	p.Stop()
	for _, flags := range [][]string{nil, {relay}} {
		m.Stop()
		m = n.monitor(flags...)
		assert.Regexp(t, `vault +Down +\S+ +`+n.new, n.run("status"))
		assert.Contains(t, n.metrics(), down)
	}
	m.Stop()
	require.NoError(t, os.RemoveAll(n.StateDir+"/providers")) // as a reboot does
	m = n.monitor(relay)
	assert.Contains(t, n.metrics(), down)

	assert.Contains(t, n.run("forget", "vault"), "vault is forgotten")
	node.Await[event.ProviderForgotten](m)
	assert.NotContains(t, n.metrics(), "csi_medic_provider_up{")
	m.Stop()
	n.monitor(relay)
	assert.Contains(t, n.run("status"), "No providers")
	entries, err := os.ReadDir(n.Dir + "/relay")
	require.NoError(t, err)
	assert.Empty(t, entries)
	output, err := n.Command("forget", "vault").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), `no monitor knows a provider "vault"`)
}

func TestReadOnlyProviderDirectoryIsNamed(t *testing.T) {
	n := newProviderNode(t)
	n.provider(n.old).Kill()
	n.provider(n.new)
	require.NoError(t, unix.Mount(n.ProviderDir, n.ProviderDir, "", unix.MS_BIND, ""))
	require.NoError(t, unix.MountSetattr(unix.AT_FDCWD, n.ProviderDir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	m := n.monitor("--serve-old-sockets")
	assert.Contains(t, node.Await[event.OldSocketNotServed](m).Detail, "read-only file system")
	output, err := n.Command("forget", "vault").CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, n.old+".*remove it on the node", string(output))
}

func TestMistakesInTheFlagsForOldSocketsAreRefused(t *testing.T) {
	n := newProviderNode(t)
	for flags, hint := range map[string]string{
		"--moved-providers=vault": "needs --serve-old-sockets",
		"--serve-old-sockets":     "another for the new one",
		"--serve-old-sockets --provider-dir=" + filepath.Dir(n.new) + " --moved-providers=vault.sock": "not a provider's name",
	} {
		m := n.LaunchMonitor(strings.Fields(flags)...)
		assert.Equal(t, 1, m.Wait())
		assert.Contains(t, m.Log(), hint)
	}
}

// The driver's container has only the directories of its settings, and the links that the relay leaves must lead somewhere in there.
func TestDocumentedDriverSettingsWorkWhileTheRelayIsStopped(t *testing.T) {
	const relayDir, providerVolume = "/var/lib/csi-medic/providers", "/var/run/secrets-store-csi-providers"
	dirs := []string{providerVolume, "/etc/kubernetes/secrets-store-csi-providers"}
	for _, page := range []string{"../../docs/relay.md", "../../deploy/examples/secrets-store-relay.values.yaml"} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			n := newProviderNode(t)
			text, err := os.ReadFile(page)
			require.NoError(t, err)
			list := regexp.MustCompile(`additionalProvidersDirs:\n((?:[# ]+- .*\n)+)`).FindSubmatch(text)
			require.NotNil(t, list)
			searched := append(regexp.MustCompile(`/\S+`).FindAllString(string(list[1]), -1), providerVolume)
			require.Equal(t, relayDir, searched[0])

			flags := []string{"--relay-dir=" + n.Dir + relayDir}
			for i, dir := range dirs {
				n.provider(fmt.Sprintf("%s%s/p%d.sock", n.Dir, dir, i))
				flags = append(flags, "--provider-dir="+n.Dir+dir)
			}
			n.StartMonitor(flags...).Stop()

			container := n.HostPath()
			for _, dir := range searched {
				require.NoError(t, os.MkdirAll(container+n.Dir+dir, 0o755))
				require.NoError(t, unix.Mount(n.Dir+dir, container+n.Dir+dir, "", unix.MS_BIND, ""))
			}
			root, err := os.Open(container)
			require.NoError(t, err)
			defer root.Close()
			for i, dir := range dirs {
				fd, err := unix.Openat2(int(root.Fd()), fmt.Sprintf("%s%s/p%d.sock", n.Dir, relayDir, i),
					&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
				require.NoError(t, err, "the link to a provider in %s dangles", dir)
				conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d", fd))
				require.NoError(t, err)
				require.NoError(t, conn.Close())
				require.NoError(t, unix.Close(fd))
			}
		})
	}
}
