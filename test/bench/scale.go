package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// idleTime is the longest that the monitor leaves a container's table unread, so it spans all its idle work.
const idleTime = 2 * time.Minute

func measureRepair(t node.T, s size) {
	f := newFleet(t, s)
	row("filesystems, pod mounts, containers", "%d, %d, %d", s.filesystems, s.podMounts, s.containers)
	time.Sleep(2 * time.Second)
	most := 2.5
	if s == full {
		most = 3
	}
	var ours repairs
	var floor samples
	for range 10 { // in turn, so that both meet the same noise
		f.kill(f.apps, 10, &ours)
		floor = append(floor, f.firstMounts(10)...)
	}
	compare("daemon killed -> the container reads again", ours.readAgain, "the driver's first stage and publish", floor, most)
	row("daemon killed -> VolumeRecovered", "%v", ours.verified)
	row("daemon killed -> VolumeUnhealthy", "%v", ours.noticed)

	polled := f.killUnderPolling()
	sooner := polled.noticed.median().Seconds() / ours.noticed.median().Seconds()
	row("  with --poll-only at 5 s", "%v", polled.noticed)
	row("  ratio", "%.0fx sooner, target >= 500x: %s", sooner, metOrMissed(sooner >= 500))
	row("--poll-only: the container reads again", "%v", polled.readAgain)
}

func measureIdle(t node.T, s size) {
	f := newFleet(t, s)
	// A second monitor, so that both are measured at once.
	polling := f.StartMonitor(slices.Concat(pollOnly, []string{"--state-dir=" + f.HostPath()})...)
	time.Sleep(20 * time.Second) // until nothing on the node is new
	var baseline float64
	idle := load(f.monitor, func() { baseline = load(polling, func() { time.Sleep(idleTime) }) })
	polling.Stop()
	used := costOf(f.monitor)
	row("filesystems, pod mounts, containers", "%d, %d, %d", s.filesystems, s.podMounts, s.containers)
	row("idle", "%.2f%% of a core, target <= 0.5%%: %s", idle, metOrMissed(idle <= 0.5))
	row("  with --poll-only at 5 s", "%.2f%% of a core", baseline)
	row("memory, with the probe process", "%.1f MiB RSS (%.1f PSS), target <= 64: %s", used.rss, used.pss, metOrMissed(used.rss <= 64))
}

func measureDriverRestart(t node.T) {
	const volumes = 100
	f := newFleet(t, size{volumes, volumes, volumes})
	restart := func(before func(started time.Time), flags ...string) time.Duration {
		f.restart(flags...) // which forgets the earlier repairs, lest these count as flapping
		_, started := node.AwaitAt[event.MonitorStarted](f.monitor)
		before(started)
		f.driver.Kill()
		time.Sleep(time.Second)
		f.driver.Restart()
		return timed(func() {
			node.AwaitCount[event.VolumeRecovered](f.monitor, volumes)
		})
	}
	// afresh mounts as many other volumes straight through the driver, as many at a time as the monitor does.
	var ours, floor samples
	afresh := func() {
		var mounting errgroup.Group
		mounting.SetLimit(repair.DefaultParallel)
		pods := map[*node.Pod]*node.Volume{}
		for range volumes {
			pods[f.NewPod()] = f.newVolume()
		}
		floor = append(floor, timed(func() {
			for pod, v := range pods {
				mounting.Go(func() error { return pod.TryPublish(v, node.Claim{}) })
			}
			must(t, mounting.Wait())
		}))
		for pod := range pods {
			pod.Delete()
		}
	}
	for range 5 {
		ours = append(ours, restart(func(time.Time) {}))
		f.withoutMonitor(afresh)
	}
	for _, w := range f.apps {
		_, err := w.container.Read("/data/file")
		must(t, err)
	}
	compare("driver listens again -> 100 volumes well", ours, "mounting them afresh", floor, 2.5)
	f.driver.Kill()
	time.Sleep(5 * time.Second)
	row("while the driver stays away", "%.2f%% of a core", load(f.monitor, func() { time.Sleep(10 * time.Second) }))
	f.driver.Restart()
	node.AwaitCount[event.VolumeRecovered](f.monitor, volumes)

	var polled samples
	for i := 0; i < pollSamples; i += 2 {
		polled = append(polled, restart(func(started time.Time) { awaitPhase(started, i) }, pollOnly...))
	}
	row("  with --poll-only at 5 s", "%v", polled)
}

func measureChurn(t node.T) {
	f := newFleet(t, medium)
	source := f.HostPath()
	for i := range 10_000 - len(f.Mounts()) {
		dir := fmt.Sprintf("%s/pods/other-%05d/volumes/kubernetes.io~projected/kube-api-access", f.KubeletDir, i)
		must(t, errors.Join(os.MkdirAll(dir, 0o755), unix.Mount(source, dir, "", unix.MS_BIND, "")))
	}
	spot := f.HostPath()
	churn := func() {
		time.Sleep(5 * time.Second)
		share := load(f.monitor, func() {
			tick := time.NewTicker(50 * time.Millisecond)
			defer tick.Stop()
			for range 200 {
				<-tick.C
				must(t, unix.Mount(source, spot, "", unix.MS_BIND, ""))
				<-tick.C
				must(t, unix.Unmount(spot, 0))
			}
		})
		row("  load", "%.2f%% of a core, target <= 5%%: %s", share, metOrMissed(share <= 5))
	}
	row("20 changes a second, in a table of", "%d", len(f.Mounts()))
	churn()
	row("the same with --poll-only at 5 s", "")
	f.restart(pollOnly...)
	churn()
}

func measureHung(t node.T) {
	f := newFleet(t, size{120, 120, 120})
	hung, others := f.apps[:100], f.apps[100:]
	report := func(when string) {
		used := costOf(f.monitor)
		row(when, "%d threads, %.1f MiB RSS", used.threads, used.rss)
	}
	f.restart("--poll-interval=1s", "--hang-grace=30s")
	var before, after repairs
	f.kill(others, 40, &before)
	report("before, polling each second")
	for _, w := range hung {
		w.volume.SetFaults(filesystem.Faults{Hang: true})
	}
	node.AwaitCount[event.VolumeUnhealthy](f.monitor, 40+len(hung))
	report("100 volumes reported hung")
	for _, when := range []string{"20 polls later", "40 polls later, past the grace", "60 polls later"} {
		time.Sleep(20 * time.Second)
		report(when)
	}
	f.kill(others, 40, &after)
	row("another's daemon killed -> VolumeUnhealthy", "%v", after.noticed)
	row("  before the hang", "%v", before.noticed)
	row("another's daemon killed -> reads again", "%v", after.readAgain)
	row("  before the hang", "%v", before.readAgain)
	f.restart(pollOnly...)
	node.AwaitCount[event.VolumeUnhealthy](f.monitor, len(hung))
	report("reported hung, with --poll-only at 5 s")
	for _, w := range hung {
		w.volume.SetFaults(filesystem.Faults{})
	}
}
