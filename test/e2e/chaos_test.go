package e2e

import (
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

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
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
	repairs int
}

func TestChaos(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=100ms", "--probe-timeout=300ms", "--call-timeout=3s")
	endpoint := freeAddress(t)
	b.flags = append(b.flags, "--http-endpoint="+endpoint)
	c := &chaos{bed: b, endpoint: endpoint, random: rand.New(rand.NewPCG(*chaosSeed, 0)), written: map[string]app.Progress{}, dealt: map[string]int{}}
	for range 6 {
		v := b.volume()
		c.volumes = append(c.volumes, v)
		c.tenants = append(c.tenants, c.admit(v), c.admit(v))
	}
	c.settle()
	b.restart() // one that starts follows every daemon at once, so its footprint is whole
	b.awaitTicks(3)
	mounts, idle := len(b.Mounts()), c.footprint()

	faults := []struct {
		name   string
		weight int
		deal   func()
	}{
		{"daemon kills", 8, c.killDaemon}, {"hangs", 2, c.hang}, {"driver restarts", 2, c.restartDriver},
		{"monitor kills", 3, c.killMonitor}, {"pod replacements", 5, c.replacePod},
	}
	for i := range *chaosFaults {
		roll := c.random.IntN(20)
		for _, fault := range faults {
			if roll -= fault.weight; roll < 0 {
				// The last quarter runs under one monitor, so that what it leaks can show.
				if fault.name == "monitor kills" && i >= *chaosFaults*3/4 {
					fault = faults[0]
				}
				fault.deal()
				c.dealt[fault.name]++
				break
			}
		}
		time.Sleep(time.Duration(c.random.IntN(40)) * time.Millisecond) // so that faults meet repairs at any step
		if c.random.IntN(8) == 0 {
			c.settle()
		}
	}
	c.settle()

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
	}, node.Patience, 20*time.Millisecond)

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
	t.Logf("seed %d: %v; %d outages closed; %d acknowledged records of %d writers verified",
		*chaosSeed, c.dealt, c.repairs+len(node.All[event.VolumeRecovered](b.monitor)), acknowledged, len(c.written))
}

// admit starts a pod, trying again as kubelet would while the node is in trouble.
func (c *chaos) admit(v *node.Volume) *tenant {
	each := &tenant{volume: v, pod: c.NewPod(), file: fmt.Sprint("log-", c.random.Uint64())}
	c.retry("publish", func() error { return each.pod.TryPublish(v, node.Claim{}) })
	// The testbed's kubelet would make a missing subPath, also in a bare directory.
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
	return each
}

func (c *chaos) dismiss(each *tenant) {
	progress, err := each.container.StopWriter("/data/" + each.file)
	require.NoError(c.t, err)
	c.written[filepath.Join(each.volume.Backing, each.file)] = progress
	c.retry("delete", each.pod.TryDelete)
}

func (c *chaos) retry(what string, do func() error) {
	require.EventuallyWithT(c.t, func(t *assert.CollectT) { assert.NoError(t, do()) }, node.Patience, 5*time.Millisecond, what)
}

// settle waits until every container reads and writes.
func (c *chaos) settle() {
	for _, each := range c.tenants {
		eventuallyReads(c.t, each.container, "/ro/file", "sub")
		c.retry("write", func() error { return each.container.Write("/data/check", "x") })
	}
}

func (c *chaos) daemon() (filesystem.Daemon, bool) {
	daemons := c.volumes[c.random.IntN(len(c.volumes))].Daemons()
	if len(daemons) == 0 {
		return filesystem.Daemon{}, false
	}
	return daemons[len(daemons)-1], true
}

// onDaemon does something to a live daemon, of which there soon is one.
func (c *chaos) onDaemon(do func(filesystem.Daemon) error) {
	node.Eventually(c.t, "a daemon is there", func() bool {
		daemon, found := c.daemon()
		return found && do(daemon) == nil
	})
}

func (c *chaos) killDaemon() { c.onDaemon(filesystem.Daemon.Kill) }

// hang lasts long enough to be reported at times, and ends by itself or with the daemon.
func (c *chaos) hang() {
	length, kill := time.Duration(c.random.IntN(700))*time.Millisecond, c.random.IntN(2) == 0
	c.onDaemon(func(daemon filesystem.Daemon) error {
		if err := daemon.Set(filesystem.Faults{Hang: true}); err != nil {
			return err
		}
		if time.Sleep(length); kill {
			return daemon.Kill()
		}
		return daemon.Set(filesystem.Faults{})
	})
}

func (c *chaos) restartDriver() {
	c.driver.Restart()
	c.driver.Inject(driver.Fault{Kind: driver.RemoveTarget})
}

// killMonitor strikes in the middle of a repair.
func (c *chaos) killMonitor() {
	c.killDaemon()
	time.Sleep(time.Duration(c.random.IntN(20_000)) * time.Microsecond)
	c.monitor.Kill()
	c.repairs += len(node.All[event.VolumeRecovered](c.monitor))
	c.start()
}

func (c *chaos) replacePod() {
	i := c.random.IntN(len(c.tenants))
	c.dismiss(c.tenants[i])
	c.tenants[i] = c.admit(c.tenants[i].volume)
}

type footprint struct{ descriptors, goroutines int }

// footprint counts the descriptors of the probe process too.
func (c *chaos) footprint() footprint {
	child, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.probeChild()))
	require.NoError(c.t, err)
	f := footprint{descriptors: c.monitor.Descriptors() + len(child)}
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
