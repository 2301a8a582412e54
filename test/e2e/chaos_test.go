package e2e

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var (
	chaosSeed   = flag.Uint64("chaos.seed", 1, "the seed of TestChaos")
	chaosFaults = flag.Int("chaos.faults", 40, "how many faults TestChaos deals")
)

// tenant is a pod whose container writes checksummed records, and fsyncs each.
type tenant struct {
	volume    *node.Volume
	pod       *node.Pod
	container *node.Container
	file      string
	shape     []string
	// holds is true if the application also keeps heldFile open, and so fails after a repair until it reopens.
	holds bool
}

const heldFile = "/data/held"

// work is what the application must be able to do.
func (each *tenant) work() error {
	if each.holds {
		if err := each.container.WriteHeld(heldFile, "x"); err != nil {
			return err
		}
	}
	_, err := each.container.Read("/ro/file")
	return errors.Join(err, each.container.Write("/data/check", "x"))
}

type chaos struct {
	*bed
	endpoint string
	random   *rand.Rand
	volumes  []*node.Volume
	tenants  []*tenant
	// written holds what each writer that has ended was told is on disk, by backing file.
	written map[string]app.Progress
	dealt   map[string]int
	// keepMonitor is true in the last quarter, which runs under one monitor so that what it leaks can show.
	keepMonitor             bool
	repairs, restartsNeeded int
}

func TestChaos(t *testing.T) { dealChaos(t, 0) }

func TestChaosWithHold(t *testing.T) { dealChaos(t, time.Minute) }

func dealChaos(t *testing.T, hold time.Duration) {
	b := newLoneBed(t, driver.Config{}, "--poll-interval=100ms", "--probe-timeout=300ms", "--call-timeout=3s", "--reopen-grace=50ms")
	endpoint := freeAddress(t)
	b.flags = append(b.flags, "--http-endpoint="+endpoint, b.driver.HoldFlag(hold))
	c := &chaos{bed: b, endpoint: endpoint, random: rand.New(rand.NewPCG(*chaosSeed, 0)), written: map[string]app.Progress{}, dealt: map[string]int{}}
	for range 6 {
		v := b.volume()
		c.volumes = append(c.volumes, v)
		c.tenants = append(c.tenants, c.admit(v), c.admit(v))
	}
	c.settle()
	b.restart() // one that starts follows every daemon at once, so its footprint is whole
	b.awaitTicks(3)
	if hold > 0 {
		b.AwaitConnectionsHeld(c.volumes...)
	}
	mounts, idle := len(b.Mounts()), c.footprint()

	for i := range *chaosFaults {
		c.keepMonitor = i >= *chaosFaults*3/4
		c.deal()
		time.Sleep(time.Duration(c.random.IntN(40)) * time.Millisecond) // so that faults meet repairs at any step
		if c.random.IntN(8) == 0 {
			c.settle()
		}
	}
	c.driver.Clear()
	c.settle()
	for _, each := range c.tenants {
		c.reopen(each)
	}
	c.settle()
	node.Eventually(t, "every volume is healthy", func() bool {
		return !slices.ContainsFunc(b.statuses(), func(s report.VolumeStatus) bool { return s.Condition != volume.Healthy })
	})

	node.Eventually(t, "no mount has leaked", func() bool { return len(b.Mounts()) == mounts })
	node.Eventually(t, "no daemon has leaked", func() bool {
		return !slices.ContainsFunc(c.volumes, func(v *node.Volume) bool { return len(v.Daemons()) != 1 })
	})
	for _, each := range c.tenants {
		awaitShape(t, each.shape, each.container.Mounts)
		c.dismiss(each)
	}
	c.tenants = nil
	for _, v := range c.volumes {
		c.tenants = append(c.tenants, c.admit(v), c.admit(v))
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		now := c.footprint()
		assert.LessOrEqual(t, now.descriptors, idle.descriptors)
		assert.LessOrEqual(t, now.goroutines, idle.goroutines)
	}, node.WaitLimit, 20*time.Millisecond)

	acknowledged := 0
	for file, progress := range c.written {
		require.NoError(t, app.Verify(file, progress))
		acknowledged += progress.Acknowledged
	}
	for _, v := range c.volumes {
		assert.FileExists(t, v.Backing+"/file")
		assert.FileExists(t, v.Backing+"/dir/file")
	}
	assert.Positive(t, acknowledged)
	c.countEvents()
	t.Logf("seed %d: %v; %d outages closed; %d pods told to restart; %d acknowledged records of %d writers verified",
		*chaosSeed, c.dealt, c.repairs, c.restartsNeeded, acknowledged, len(c.written))
}

// countEvents adds the log of a monitor that is about to be replaced to the figures.
func (c *chaos) countEvents() {
	c.repairs += len(node.All[event.VolumeRecovered](c.monitor))
	c.restartsNeeded += len(node.All[event.PodRestartNeeded](c.monitor))
}

// admit starts a pod, trying again as kubelet would while the node is in trouble.
func (c *chaos) admit(v *node.Volume) *tenant { return c.run(v, c.publish(v, c.NewPod())) }

func (c *chaos) publish(v *node.Volume, pod *node.Pod) *node.Pod {
	c.retry("publish", func() error { return pod.TryPublish(v, node.Claim{}) })
	return pod
}

// run starts the application of a pod that has been published.
func (c *chaos) run(v *node.Volume, pod *node.Pod) *tenant {
	each := &tenant{volume: v, pod: pod, file: fmt.Sprint("log-", c.random.Uint64()), holds: c.random.IntN(3) == 0}
	// The testbed's kubelet would make a missing subPath, also in an unmounted mount point.
	node.Eventually(c.t, "the volume works", func() bool { _, err := os.ReadFile(each.pod.Target(v) + "/dir/file"); return err == nil })
	c.retry("start", func() (err error) {
		each.container, err = each.pod.TryStart(node.ContainerSpec{Mounts: []node.Mount{
			{Volume: v, Path: "/data"}, {Volume: v, Path: "/ro", SubPath: "dir", Options: container.Options{ReadOnly: true}},
		}})
		return err
	})
	eventuallyReads(c.t, each.container, "/data/file", "root")
	eventuallyReads(c.t, each.container, "/ro/file", "sub")
	each.shape = each.container.Mounts().Shape()
	require.NoError(c.t, each.container.StartWriter("/data/"+each.file, 10*time.Millisecond))
	c.reopen(each)
	return each
}

func (c *chaos) reopen(each *tenant) {
	if each.holds {
		_ = each.container.Close(heldFile) // The descriptor goes even if close fails.
		c.retry("open", func() error { return each.container.OpenWritable(heldFile) })
	}
}

func (c *chaos) dismiss(each *tenant) {
	progress, err := each.container.StopWriter("/data/" + each.file)
	require.NoError(c.t, err)
	c.written[filepath.Join(each.volume.Backing, each.file)] = progress
	c.retry("delete", each.pod.TryDelete)
}

func (c *chaos) retry(what string, do func() error) {
	require.EventuallyWithT(c.t, func(t *assert.CollectT) { assert.NoError(t, do()) }, node.WaitLimit, 5*time.Millisecond, what)
}

// settle waits until every container reads and writes by path, and until all that the monitor says is true.
func (c *chaos) settle() {
	var uses []oracle.Use
	for _, each := range c.tenants {
		eventuallyReads(c.t, each.container, "/ro/file", "sub")
		c.retry("write", func() error { return each.container.Write("/data/check", "x") })
		uses = append(uses, oracle.Use{Volume: each.volume, Pod: each.pod, Container: each.container, Try: each.work})
	}
	node.Eventually(c.t, "every outage is closed", func() bool {
		return !slices.ContainsFunc(c.statuses(), func(s report.VolumeStatus) bool { return s.Condition == volume.Unhealthy })
	})
	oracle.Await(c.t, c.Node, c.monitor, uses...)
}

type footprint struct{ descriptors, goroutines int }

// footprint counts the descriptors of the monitor's children too.
func (c *chaos) footprint() footprint {
	c.probeChild() // which waits for the first
	f := footprint{descriptors: c.monitor.Descriptors()}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range processes {
		if status, _ := os.ReadFile(dir + "/status"); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", c.monitor.PID())) {
			descriptors, _ := os.ReadDir(dir + "/fd") // One that has ended has none.
			f.descriptors += len(descriptors)
		}
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := client.Get("http://" + c.endpoint + "/metrics")
	require.NoError(c.t, err)
	defer reply.Body.Close()
	metrics, err := io.ReadAll(reply.Body)
	require.NoError(c.t, err)
	_, value, _ := strings.Cut(string(metrics), "\ngo_goroutines ")
	_, err = fmt.Sscan(value, &f.goroutines)
	require.NoError(c.t, err)
	return f
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}
