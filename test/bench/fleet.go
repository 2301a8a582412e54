package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// quiet is the pause after each repair.
const quiet = 250 * time.Millisecond

// size is how full a node is.
type size struct{ filesystems, podMounts, containers int }

// fleet is a node full of pods, behind a monitor that repairs them.
type fleet struct {
	*node.Node
	t            node.T
	driver       *node.Driver
	monitor      *node.Monitor
	flags, extra []string
	volumes      []*node.Volume
	// apps holds a container for each volume that has one.
	apps []workload
}

type workload struct {
	volume    *node.Volume
	container *node.Container
}

func newFleet(t node.T, s size) *fleet { return newHeldFleet(t, s, 0) }

// newHeldFleet gives the driver a hold, unless that is 0.
func newHeldFleet(t node.T, s size, hold time.Duration) *fleet {
	f := &fleet{Node: node.New(t), t: t}
	f.Binary = copyOfMonitor(f.Node, t)
	f.driver = f.StartDriver(driver.Config{})
	f.flags = append(f.driver.UseProxy(), "--heal=*")
	if hold > 0 {
		f.flags = append(f.flags, f.driver.HoldFlag(hold))
	}
	f.monitor = f.StartMonitor(f.flags...)
	for range s.filesystems {
		f.volumes = append(f.volumes, f.newVolume())
	}
	for i := range s.podMounts {
		v := f.volumes[i%len(f.volumes)]
		if pod := f.NewPod(v); i < s.containers {
			if c := pod.Start(node.Mount{Volume: v, Path: "/data"}); i < len(f.volumes) {
				f.apps = append(f.apps, workload{v, c})
			}
		}
	}
	return f
}

// copyOfMonitor puts the program on the node's tmpfs, whose pages are small. From a disk the kernel maps whole
// folios of the page cache, and the RSS of one build then differs by about 10 MiB with how its file was last read or written.
func copyOfMonitor(n *node.Node, t node.T) string {
	program, err := os.ReadFile(node.MonitorBinary(t))
	must(t, err)
	path := filepath.Join(n.Dir, "csi-medic")
	must(t, os.WriteFile(path, program, 0o700))
	return path
}

func (f *fleet) newVolume() *node.Volume {
	v := f.driver.NewVolume(node.VolumeSpec{})
	v.Seed("file", "text")
	return v
}

func (f *fleet) restart(flags ...string) {
	f.monitor.Stop()
	f.extra = flags
	f.start()
}

func (f *fleet) start() {
	f.monitor = f.StartMonitor(slices.Concat(f.flags, f.extra)...)
	time.Sleep(time.Second) // for its first check of everything
}

// repairs holds the times of a series of kills.
type repairs struct {
	noticed, readAgain, verified samples
	lastNoticed                  time.Time
}

// killsEach is how often one monitor may repair a volume before that counts as flapping.
const killsEach = 5

// kill kills daemons of the given workloads in turn, going on from where r left off.
func (f *fleet) kill(apps []workload, count int, r *repairs) {
	for range count {
		i := len(r.noticed)
		if i > 0 && i%(killsEach*len(apps)) == 0 {
			f.restart(f.extra...)
		}
		f.killOne(apps[i%len(apps)], r)
		time.Sleep(quiet)
	}
}

func (f *fleet) killOne(w workload, r *repairs) {
	daemon := w.volume.Daemons()[0]
	time.Sleep(10 * time.Millisecond)
	killed := time.Now()
	must(f.t, daemon.Kill())
	readAgain, err := w.container.AwaitRead("/data/file", node.WaitLimit)
	must(f.t, err)
	_, noticed := node.AwaitAt[event.VolumeUnhealthy](f.monitor, w.volume.Match)
	_, verified := node.AwaitAt[event.VolumeRecovered](f.monitor, w.volume.Match)
	r.noticed, r.readAgain = append(r.noticed, noticed.Sub(killed)), append(r.readAgain, readAgain.Sub(killed))
	r.verified, r.lastNoticed = append(r.verified, verified.Sub(killed)), noticed
}

// killUnderPolling spreads kills evenly over the interval of a monitor that only polls.
func (f *fleet) killUnderPolling() (r repairs) {
	f.restart(pollOnly...)
	f.killOne(f.apps[0], &r) // which only shows when it polls
	r = repairs{lastNoticed: r.lastNoticed}
	for i := range pollSamples {
		awaitPhase(r.lastNoticed, i)
		f.killOne(f.apps[(i+1)%len(f.apps)], &r)
	}
	return r
}

// aftermath is longer than the monitor goes on looking for containers after a mount.
const aftermath = 11 * time.Second

// repairCPU returns all that one repair costs a monitor that does nothing else.
func (f *fleet) repairCPU(count int) (cpu samples) {
	f.restart("--poll-interval=1h")
	for i := range count {
		before := costOf(f.monitor).cpu
		f.killOne(f.apps[i%len(f.apps)], &repairs{})
		time.Sleep(aftermath)
		cpu = append(cpu, costOf(f.monitor).cpu-before)
	}
	return cpu
}

// firstMounts returns what the driver takes, by its own clock, to stage and publish a new
// volume on this node while the monitor is stopped. Like a kill, each follows a quiet spell.
func (f *fleet) firstMounts(count int) samples {
	f.monitor.Signal(unix.SIGSTOP)
	f.driver.BypassProxy()
	took := map[string]time.Duration{}
	for range count {
		v := f.newVolume()
		f.NewPod(v).Delete()
		took[v.Handle] = 0
		time.Sleep(quiet)
	}
	f.driver.UseProxy()
	f.monitor.Signal(unix.SIGCONT)
	for _, call := range f.driver.Calls(driver.Stage, driver.Publish) {
		if _, ours := took[call.VolumeID]; ours {
			took[call.VolumeID] += call.Took
		}
	}
	time.Sleep(quiet)
	return slices.Collect(maps.Values(took))
}

func (f *fleet) withoutMonitor(do func()) {
	f.monitor.Stop()
	f.driver.BypassProxy()
	do()
	f.driver.UseProxy()
	f.start()
}
