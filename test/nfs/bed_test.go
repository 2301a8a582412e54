//go:build nfs

package nfs

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	probeTimeout = 2 * time.Second
	hangGrace    = 5 * time.Second
)

func TestMain(m *testing.M) {
	if _, err := os.Stat("/run/netns/nfs0"); err != nil {
		fmt.Fprintln(os.Stderr, `these tests need their guest; run "make test-nfs"`)
		os.Exit(1)
	}
	sandbox.Main(m)
}

// shell runs a command with the functions that the guest exports.
func shell(t *testing.T, format string, args ...any) {
	t.Helper()
	cmd := exec.Command("bash", "-ec", fmt.Sprintf(format, args...))
	cmd.Stderr = os.Stderr // a file, since the servers that it starts inherit it
	require.NoError(t, cmd.Run(), cmd.Args[2])
}

// server is an NFS server with an identity of its own. All export the same
// /srv, as the mount targets of one EFS filesystem do.
type server struct {
	t      *testing.T
	number int
}

var servers int

func newServer(t *testing.T) server {
	servers++
	shell(t, "nfs_server %d", servers)
	return server{t, servers}
}

func (s server) ip() string       { return fmt.Sprintf("10.0.%d.1", s.number) }
func (s server) secondIP() string { return fmt.Sprintf("10.0.%d.2", s.number) }
func (s server) address() string  { return s.ip() + ":2049" }
func (s server) restore()         { shell(s.t, "restore %s", s.ip()) }

// blackhole lasts until restore or the end of the test, whose own unmounts would wait for the server.
func (s server) blackhole() {
	shell(s.t, "blackhole %s", s.ip())
	s.t.Cleanup(func() { shell(s.t, "restore %s 2>/dev/null || :", s.ip()) })
}

// bed is a node with the test driver in its NFS mode, and a server.
type bed struct {
	*node.Node
	t       *testing.T
	server  server
	driver  *node.Driver
	monitor *node.Monitor
	flags   []string
}

// newBed starts no monitor. Tests take turns, since two would starve each other's probes on the one emulated CPU.
func newBed(t *testing.T) *bed {
	b := &bed{Node: node.New(t), t: t, server: newServer(t)}
	b.driver = b.StartDriver(driver.Config{Mode: driver.NFS})
	return b
}

func (b *bed) start(config string, flags ...string) {
	require.NoError(b.t, os.WriteFile(b.Dir+"/config.yaml", []byte(config), 0o644))
	b.flags = slices.Concat(b.driver.UseProxy(), []string{
		"--heal=*", "--config=" + b.Dir + "/config.yaml", "--poll-interval=1s",
		"--probe-timeout=" + probeTimeout.String(), "--hang-grace=" + hangGrace.String(),
	}, flags)
	b.monitor = b.StartMonitor(b.flags...)
}

// failover is a configuration with one alternative for each of these servers.
func failover(allowPendingWrites bool, ips ...string) string {
	config := fmt.Sprintf("failover:\n- driver: %s\n  volumes: 'vol-*'\n  allowPendingWrites: %t\n  alternatives:\n", driver.DefaultName, allowPendingWrites)
	for _, ip := range ips {
		config += fmt.Sprintf("  - {address: '%s:2049', volumeContext: {server: %[1]s}, mountOptions: [port=2049]}\n", ip)
	}
	return config
}

// workload is a pod whose container has a volume at /data, and its subdirectory at /sub.
type workload struct {
	*node.Container
	volume *node.Volume
	pod    *node.Pod
	export string // on the server's disk
}

func (b *bed) app(ip string, options ...string) workload {
	export, err := os.MkdirTemp("/srv", "export")
	require.NoError(b.t, err)
	seed(b.t, export, "first")
	return b.appOn(b.driver.NewVolume(node.VolumeSpec{
		MountFlags: append([]string{"vers=4.1", "hard"}, options...),
		Context:    map[string]string{driver.KeyServer: ip, driver.KeyShare: strings.TrimPrefix(export, "/srv")},
	}), export)
}

func (b *bed) appOn(v *node.Volume, export string) workload {
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir", Options: container.Options{ReadOnly: true}})
	return workload{c, v, pod, export}
}

func seed(t *testing.T, export, text string) {
	require.NoError(t, os.MkdirAll(export+"/dir", 0o755))
	require.NoError(t, os.WriteFile(export+"/file", []byte(text), 0o644))
	require.NoError(t, os.WriteFile(export+"/dir/file", []byte("sub "+text), 0o644))
}

func (a workload) reads(t *testing.T, text string) {
	t.Helper()
	for path, want := range map[string]string{"/data/file": text, "/sub/file": "sub " + text} {
		got, err := a.Read(path)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

// bystander writes to a volume on another server until the test ends, when not
// one write may have failed and no event may have named it.
func (b *bed) bystander() {
	a := b.app(os.Getenv("NFS_A"))
	require.NoError(b.t, a.StartWriter("/data/log", 200*time.Millisecond))
	first := b.monitor
	b.t.Cleanup(func() {
		progress, err := a.StopWriter("/data/log")
		require.NoError(b.t, err)
		assert.Zero(b.t, progress.Failures)
		assert.Positive(b.t, progress.Acknowledged)
		assert.NoError(b.t, app.Verify(a.export+"/log", progress))
		assert.Empty(b.t, node.All[event.VolumeUnhealthy](first, a.volume.Match))
		assert.Empty(b.t, node.All[event.VolumeUnhealthy](b.monitor, a.volume.Match))
	})
}

// serverAt returns the address that the host's mount of the volume talks to.
func (b *bed) serverAt(a workload) string {
	mounts := b.Mounts().At(a.pod.Target(a.volume))
	require.Len(b.t, mounts, 1)
	ip, _, _ := strings.Cut(mounts[0].Source, ":")
	return ip
}

func (b *bed) publishes(a workload) (n int) {
	for _, call := range b.driver.Calls(driver.Publish) {
		if call.VolumeID == a.volume.Handle {
			n++
		}
	}
	return n
}

func cause(want event.Cause) node.Match {
	return node.Where(func(e event.RepairSkipped) bool { return e.Cause == want })
}
