// Package e2e tests the real binary against real sockets, mounts and processes.
package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// bed is a node with a driver behind a monitor that heals it. The poll is too
// slow to help, so only events can drive it, unless a test's flags say otherwise.
type bed struct {
	*node.Node
	t       *testing.T
	driver  *node.Driver
	monitor *node.Monitor
	flags   []string
}

func newBed(t *testing.T, config driver.Config, flags ...string) *bed {
	t.Helper()
	t.Parallel()
	sandbox.NeedFUSE(t)
	b := &bed{Node: node.New(t), t: t}
	b.driver = b.StartDriver(config)
	b.flags = append(append(b.driver.UseProxy(), "--heal=*", "--poll-interval=1h"), flags...)
	b.start()
	return b
}

// start starts a monitor with the bed's flags, and more.
func (b *bed) start(flags ...string) {
	b.t.Helper()
	b.monitor = b.StartMonitor(append(b.flags[:len(b.flags):len(b.flags)], flags...)...)
}

// volume returns a volume that holds "file" and "dir/file".
func (b *bed) volume() *node.Volume { return b.volumeOf(node.VolumeSpec{}) }

func (b *bed) volumeOf(spec node.VolumeSpec) *node.Volume {
	v := b.driver.NewVolume(spec)
	v.Seed("file", "root")
	v.Seed("dir/file", "sub")
	return v
}

// app returns a volume, and a pod whose container has it at /data.
func (b *bed) app() (*node.Volume, *node.Pod, *node.Container) {
	v := b.volume()
	pod := b.NewPod(v)
	return v, pod, pod.Start(node.Mount{Volume: v, Path: "/data"})
}

// killAndRecover kills a volume's daemons and waits for the outage to open and close.
func (b *bed) killAndRecover(v *node.Volume) event.VolumeRecovered {
	b.t.Helper()
	v.KillDaemon()
	node.Await[event.VolumeUnhealthy](b.monitor, v.Match)
	return node.Await[event.VolumeRecovered](b.monitor, v.Match)
}

func (b *bed) skipped(v *node.Volume, cause event.Cause) event.RepairSkipped {
	b.t.Helper()
	return node.AwaitCount[event.RepairSkipped](b.monitor, 1, v.Match,
		node.Where(func(e event.RepairSkipped) bool { return e.Cause == cause }))[0]
}

func reads(t *testing.T, c *node.Container, path, want string) {
	t.Helper()
	got, err := c.Read(path)
	require.NoError(t, err)
	require.Equal(t, want, got)
}
