// Package e2e tests the real binary against real sockets, mounts and processes.
package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// bed is a node with a driver behind a monitor that repairs it. The poll is too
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
	return newLoneBed(t, config, flags...)
}

// newLoneBed is for a test that no other may run beside. All share one /proc, so a monitor follows the others' daemons too.
func newLoneBed(t *testing.T, config driver.Config, flags ...string) *bed {
	t.Helper()
	sandbox.NeedFUSE(t)
	b := &bed{Node: node.New(t), t: t}
	b.driver = b.StartDriver(config)
	b.flags = append(append(b.driver.UseProxy(), "--heal=*", "--poll-interval=1h", "--mount-wait=200ms"), flags...)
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

// mountCalls counts the driver's stage and publish calls.
func (b *bed) mountCalls() int { return len(b.driver.Calls(driver.Stage, driver.Publish)) }

// configure replaces the configuration file as kubelet replaces a ConfigMap, and returns its flag.
func (b *bed) configure(text string) string {
	b.t.Helper()
	dir := filepath.Join(b.Dir, "config")
	require.NoError(b.t, os.MkdirAll(dir, 0o755))
	version, err := os.MkdirTemp(dir, "..version")
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(version+"/config.yaml", []byte(text), 0o644))
	require.NoError(b.t, os.Symlink(filepath.Base(version), dir+"/..data_tmp"))
	require.NoError(b.t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	if err := os.Symlink("..data/config.yaml", dir+"/config.yaml"); !os.IsExist(err) {
		require.NoError(b.t, err)
	}
	return "--config=" + dir + "/config.yaml"
}

// restart stops the monitor and starts another, with more flags.
func (b *bed) restart(flags ...string) {
	b.t.Helper()
	b.monitor.Stop()
	b.start(flags...)
}

// awaitNestedMounts waits until the monitor has stored a container's nested mounts.
func (b *bed) awaitNestedMounts() {
	b.t.Helper()
	node.Eventually(b.t, "a checkpoint of the nested mounts", func() bool {
		return slices.ContainsFunc(b.stateFiles("containers"), func(file string) bool {
			text, _ := os.ReadFile(file)
			return strings.Contains(string(text), `"nested"`)
		})
	})
}

func (b *bed) stateFiles(kind string) []string {
	files, err := filepath.Glob(filepath.Join(b.StateDir, kind, "*.json"))
	require.NoError(b.t, err)
	return files
}

// awaitProbes waits until a volume's daemons have been probed n more times.
func (b *bed) awaitProbes(v *node.Volume, n int) {
	b.t.Helper()
	want := v.Stats().Ops[filesystem.Statfs] + n
	node.Eventually(b.t, "the volume is probed", func() bool { return v.Stats().Ops[filesystem.Statfs] >= want })
}

// awaitTicks waits until a monitor with a short poll has checked everything n more times.
func (b *bed) awaitTicks(n int) {
	b.t.Helper()
	d := b.driver
	if d.Mode == driver.Tmpfs {
		d = b.StartDriver(driver.Config{}) // of the same name, and with daemons that count
	}
	witness := d.NewVolume(node.VolumeSpec{})
	pod := b.NewPod(witness)
	b.awaitProbes(witness, n+2)
	b.delete(pod)
}

// delete retries, as kubelet does, an unmount that meets a probe which no proxy has held back.
func (b *bed) delete(pod *node.Pod) {
	b.t.Helper()
	var err error
	node.Eventually(b.t, "the pod's mounts to be free", func() bool { err = pod.TryDelete(); return !node.IsBusy(err) })
	require.NoError(b.t, err)
}

func eventuallyReads(t *testing.T, c *node.Container, path, want string) {
	t.Helper()
	node.Eventually(t, "the container reads "+path, func() bool {
		got, err := c.Read(path)
		return err == nil && got == want
	})
}

// awaitShape waits for mounts that are on their way to be as they were.
func awaitShape(t *testing.T, want []string, table func() node.Table) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, table().Shape()) }, node.WaitLimit, 5*time.Millisecond)
}
