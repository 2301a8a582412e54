package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// measureRepairCPU has the smallest node as the floor of the full one.
func measureRepairCPU(t node.T) {
	var cpu [2]samples
	for i, s := range []size{small, full} {
		inScope(t, func(t node.T) { cpu[i] = newFleet(t, s).repairCPU(3) })
	}
	compare("the monitor's CPU for one repair, full node", cpu[1], "on the smallest node", cpu[0], 2)
}

// inScope removes all that measure has made before it returns.
func inScope(t node.T, measure func(node.T)) {
	if node.Scope(measure) != 0 {
		t.Fatalf("a part of the figure could not be measured")
	}
}

// measureAllKilled kills every daemon of a node at once, beside a monitor that has the chart's memory.
func measureAllKilled(t node.T, s size) {
	row("filesystems, pod mounts, containers", "%d, %d, %d", s.filesystems, s.podMounts, s.containers)
	var floor time.Duration
	inScope(t, func(t node.T) {
		f := &fleet{Node: node.New(t), t: t}
		f.driver = f.StartDriver(driver.Config{})
		floor = f.fill(s)
	})

	f := &fleet{Node: node.New(t), t: t}
	limit := sandbox.CapMemory(t, sandbox.ChartMemory)
	f.Wrapper, f.driver = limit.Wrapper(), f.StartDriver(driver.Config{})
	f.flags = append(f.driver.UseProxy(), "--heal=*")
	f.start()
	f.fill(s)
	time.Sleep(5 * time.Second) // for its first check of everything
	daemons, err := f.driver.Control().Daemons("")
	must(t, err)

	before, began := costOf(f.monitor), time.Now()
	for _, daemon := range daemons {
		must(t, unix.Kill(daemon.PID, unix.SIGKILL))
	}
	var well int
	for well < s.filesystems { // in steps, since each wait has a limit
		well = len(node.AwaitCount[event.VolumeRecovered](f.monitor, min(well+s.filesystems/20, s.filesystems)))
	}
	took, after := time.Since(began), costOf(f.monitor)
	for _, w := range f.apps {
		_, err := w.container.Read("/data/file")
		must(t, err)
	}
	compare("all daemons killed -> all volumes well", samples{took}, "mounting them afresh", samples{floor}, 2)
	row("the monitor's CPU meanwhile", "%.1f s", (after.cpu - before.cpu).Seconds())
	row("memory before, with the probe process", "%.0f MiB RSS", before.rss)
	row("peak memory, with the probe process", "%.0f MiB RSS, target <= 200: %s", after.peak, metOrMissed(after.peak <= 200))
	row("  charged to its cgroup, with the kernel's", "%d MiB of %d, and %d killed", limit.Peak()>>20, sandbox.ChartMemory>>20, limit.Kills())
}

// fill gives an empty node its pods, as many volumes at a time as the monitor repairs. It returns how long
// the mounting took. Containers start early and outside that time, since each begins by copying the mount table.
func (f *fleet) fill(s size) (took time.Duration) {
	pods := make([][]*node.Pod, s.filesystems)
	for i := range pods {
		f.volumes = append(f.volumes, f.newVolume())
		for range s.podMounts / s.filesystems {
			pods[i] = append(pods[i], f.NewPod())
		}
	}
	publish := func(podsOf func(volume int) []*node.Pod) {
		var mounting errgroup.Group
		mounting.SetLimit(repair.DefaultParallel)
		took += timed(func() {
			for i, v := range f.volumes {
				mounting.Go(func() (err error) {
					for _, pod := range podsOf(i) {
						err = errors.Join(err, pod.TryPublish(v, node.Claim{}))
					}
					return err
				})
			}
			must(f.t, mounting.Wait())
		})
	}
	withContainer := func(volume int) int { return min(max(s.containers-volume, 0), 1) }
	publish(func(i int) []*node.Pod { return pods[i][:withContainer(i)] })
	for i, v := range f.volumes[:s.containers] {
		f.apps = append(f.apps, workload{v, pods[i][0].Start(node.Mount{Volume: v, Path: "/data"})})
	}
	publish(func(i int) []*node.Pod { return pods[i][withContainer(i):] })
	return took
}

// measureNamespaces repairs a pod that has many mount namespaces, each with a large table.
func measureNamespaces(t node.T) {
	const namespaces, mounts = 50, 10_000
	f := &fleet{Node: node.New(t), t: t}
	limit := sandbox.CapMemory(t, sandbox.ChartMemory)
	f.Wrapper, f.driver = limit.Wrapper(), f.StartDriver(driver.Config{})
	f.flags = append(f.driver.UseProxy(), "--heal=*")
	f.start()
	v, source, tree := f.newVolume(), f.HostPath(), f.HostPath()
	pod := f.NewPod(v)
	var all []*node.Container
	f.withoutMonitor(func() {
		for i := range mounts {
			dir := fmt.Sprintf("%s/%05d", tree, i)
			must(t, errors.Join(os.Mkdir(dir, 0o755), unix.Mount(source, dir, "", unix.MS_BIND, "")))
		}
		all = append(all, pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{HostPath: tree, Path: "/host"}))
		for len(all) < namespaces {
			all = append(all, all[0].ExecUnsharing())
			all[len(all)-1].Resume()
		}
	})
	row("mount namespaces, mounts in each", "%d, %d", len(all), len(all[len(all)-1].Mounts()))
	floor := timed(func() {
		for _, c := range all {
			_, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", c.PID()))
			must(t, err)
		}
	})
	time.Sleep(5 * time.Second) // for its first check
	took := timed(func() {
		v.KillDaemon()
		node.Await[event.VolumeRecovered](f.monitor)
	})
	for _, c := range all {
		_, err := c.Read("/data/file")
		must(t, err)
	}
	row("daemon killed -> VolumeRecovered", "%.1f s", took.Seconds())
	row("  floor: reading each table once", "%.1f s", floor.Seconds())
	row("peak memory, with the probe process", "%.0f MiB RSS", costOf(f.monitor).peak)
}
