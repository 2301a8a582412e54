package e2e

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
)

// deal strikes with one fault.
func (c *chaos) deal() {
	faults := []struct {
		name   string
		weight int
		deal   func()
	}{
		{"daemon kills", 8, c.killDaemon}, {"hangs", 2, c.hang}, {"driver restarts", 2, c.restartDriver},
		{"monitor kills", 3, c.killMonitor}, {"pod replacements", 4, c.replacePod},
		{"backend stalls", 2, c.stallBackend}, {"late mounts", 2, c.mountLate},
		{"pod replacements past the proxy", 3, c.replacePodInARepair}, {"reopenings", 2, c.reopenFiles},
	}
	total := 0
	for _, fault := range faults {
		total += fault.weight
	}
	roll := c.random.IntN(total)
	for _, fault := range faults {
		if roll -= fault.weight; roll < 0 {
			if fault.name == "monitor kills" && c.keepMonitor {
				fault = faults[0]
			}
			fault.deal()
			c.dealt[fault.name]++
			return
		}
	}
}

func (c *chaos) upTo(most time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(most)))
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
	c.replaceMonitor()
}

func (c *chaos) replaceMonitor() {
	c.monitor.Kill()
	c.countEvents()
	c.start()
}

func (c *chaos) replacePod() {
	i := c.random.IntN(len(c.tenants))
	c.dismiss(c.tenants[i])
	c.tenants[i] = c.admit(c.tenants[i].volume)
}

// killDaemonsOf returns once a daemon of the volume has been killed, of which there soon is one.
func (c *chaos) killDaemonsOf(v *node.Volume) {
	node.Eventually(c.t, "a daemon is there", func() bool { return c.driver.Control().EachDaemon(v.Handle, filesystem.Daemon.Kill) == nil })
}

// pastTheProxy plays a kubelet that cannot be held back, as a DaemonSet meets it.
func (c *chaos) pastTheProxy(do func()) {
	c.driver.BypassProxy()
	defer c.driver.UseProxy()
	do()
}

// runUnannounced starts a pod that was published past the proxy. It repeats the
// call through the proxy, which so learns what the API server would tell a DaemonSet.
func (c *chaos) runUnannounced(v *node.Volume, pod *node.Pod) *tenant {
	return c.run(v, c.publish(v, pod))
}

// stallBackend has a daemon die while its successors start hung. A new pod is bound to whatever is staged meanwhile.
func (c *chaos) stallBackend() {
	i := c.random.IntN(len(c.tenants))
	v, pod := c.tenants[i].volume, c.NewPod()
	c.dismiss(c.tenants[i])
	require.NoError(c.t, c.driver.Control().SetBackend(driver.Backend{VolumeID: v.Handle, Faults: filesystem.Faults{Hang: true}}))
	c.killDaemonsOf(v)
	time.Sleep(c.upTo(200 * time.Millisecond))
	c.pastTheProxy(func() { c.publish(v, pod) })
	if c.random.IntN(3) == 0 && !c.keepMonitor {
		c.replaceMonitor()
	}
	time.Sleep(c.upTo(700 * time.Millisecond))
	v.SetBackend(filesystem.Faults{})
	c.tenants[i] = c.runUnannounced(v, pod)
}

// mountLate has the driver's OK come before the mount, at times by more than --mount-wait. Other faults go on meanwhile.
func (c *chaos) mountLate() {
	v := c.volumes[c.random.IntN(len(c.volumes))]
	c.driver.Inject(driver.Fault{Kind: driver.MountLate, Method: driver.Stage, VolumeID: v.Handle, Times: 1, Delay: 1 + c.upTo(600*time.Millisecond)})
	c.killDaemonsOf(v)
}

// replacePodInARepair has kubelet unpublish and publish while the volume is being repaired.
func (c *chaos) replacePodInARepair() {
	i := c.random.IntN(len(c.tenants))
	v, pod := c.tenants[i].volume, c.NewPod()
	c.killDaemonsOf(v)
	time.Sleep(c.upTo(20 * time.Millisecond))
	c.pastTheProxy(func() {
		c.dismiss(c.tenants[i])
		c.publish(v, pod)
	})
	c.tenants[i] = c.runUnannounced(v, pod)
}

func (c *chaos) reopenFiles() {
	for _, each := range c.tenants {
		if c.random.IntN(2) == 0 {
			c.reopen(each)
		}
	}
}
