package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// size is how full a node is.
type size struct{ filesystems, podMounts, containers int }

// fleet is a node full of pods, behind a monitor that heals them.
type fleet struct {
	*node.Node
	t       node.T
	driver  *node.Driver
	monitor *node.Monitor
	flags   []string
	// quiet is how long the monitor takes to catch up with a change, on a node of this size.
	quiet time.Duration
	// apps holds a container for each volume that has one.
	apps []workload
}

type workload struct {
	volume    *node.Volume
	container *node.Container
}

func newFleet(t node.T, s size) *fleet {
	f := &fleet{Node: node.New(t), t: t, quiet: 100*time.Millisecond + time.Duration(s.podMounts)*200*time.Microsecond}
	f.driver = f.StartDriver(driver.Config{})
	f.flags = append(f.driver.UseProxy(), "--heal=*")
	f.monitor = f.StartMonitor(f.flags...)
	var volumes []*node.Volume
	for range s.filesystems {
		volumes = append(volumes, f.newVolume())
	}
	for i := range s.podMounts {
		v := volumes[i%len(volumes)]
		if pod := f.NewPod(v); i < s.containers {
			if c := pod.Start(node.Mount{Volume: v, Path: "/data"}); i < len(volumes) {
				f.apps = append(f.apps, workload{v, c})
			}
		}
	}
	return f
}

func (f *fleet) newVolume() *node.Volume {
	v := f.driver.NewVolume(node.VolumeSpec{})
	v.Seed("file", "text")
	return v
}

func (f *fleet) restart(flags ...string) {
	f.monitor.Stop()
	f.monitor = f.StartMonitor(slices.Concat(f.flags, flags)...)
}

// repairs holds the times of a series of kills.
type repairs struct {
	noticed, readAgain, verified samples
	// mounted is the driver's own first stage and publish of the same volumes.
	mounted samples
	// cpu is the monitor's, from each kill until it is quiet again.
	cpu samples
}

// kill gives each kill a new volume, pod and container, so that none counts as
// flapping. It waits for up to jitter first, to fall anywhere in a poll interval.
func (f *fleet) kill(count int, jitter time.Duration) (r repairs) {
	volumes := map[string]samples{} // the times of their calls, as the driver took them
	for range count {
		v := f.newVolume()
		pod := f.NewPod(v)
		c := pod.Start(node.Mount{Volume: v, Path: "/data"})
		daemon := v.Daemons()[0]
		time.Sleep(f.quiet + rand.N(jitter+1))
		before := costOf(f.monitor).cpu
		killed := time.Now()
		must(f.t, daemon.Kill())
		readAgain, err := c.AwaitRead("/data/file", node.Patience)
		must(f.t, err)
		_, noticed := node.AwaitAt[event.VolumeUnhealthy](f.monitor, v.Match)
		_, verified := node.AwaitAt[event.VolumeRecovered](f.monitor, v.Match)
		r.noticed, r.readAgain = append(r.noticed, noticed.Sub(killed)), append(r.readAgain, readAgain.Sub(killed))
		r.verified = append(r.verified, verified.Sub(killed))
		time.Sleep(f.quiet)
		r.cpu = append(r.cpu, costOf(f.monitor).cpu-before)
		pod.Delete()
		volumes[v.Handle] = nil
	}
	for _, call := range f.driver.Calls(driver.Stage, driver.Publish) {
		if took, ours := volumes[call.VolumeID]; ours {
			volumes[call.VolumeID] = append(took, call.Took)
		}
	}
	for _, took := range volumes {
		r.mounted = append(r.mounted, took[0]+took[1])
	}
	return r
}
