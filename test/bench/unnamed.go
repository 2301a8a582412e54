package main

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// measureUnnamed times noticing as on a kernel whose fdinfo does not name a daemon's filesystem. An empty
// directory over each daemon's fdinfo leaves the monitor with what it has there: the close of /dev/fuse.
// Nothing is repaired, since the kernel would name the new daemon's.
func measureUnnamed(t node.T) {
	const kills = 40
	f := newFleet(t, full)
	empty := f.HostPath()
	daemons, err := f.driver.Control().Daemons("")
	must(t, err)
	for _, daemon := range daemons {
		must(t, unix.Mount(empty, fmt.Sprintf("/proc/%d/fdinfo", daemon.PID), "", unix.MS_BIND, ""))
	}
	f.flags = f.driver.UseProxy()
	// kill takes the next volume, and returns when it was killed.
	next := f.volumes
	kill := func() (*node.Volume, time.Time) {
		v, daemon := next[0], next[0].Daemons()[0]
		next = next[1:]
		killed := time.Now()
		must(t, daemon.Kill())
		return v, killed
	}
	noticedAt := func(v *node.Volume) time.Time {
		node.AwaitCount[event.VolumeUnhealthy](f.monitor, 1, v.Match)
		entries := f.monitor.Entries()
		return entries[slices.IndexFunc(entries, func(e node.Entry) bool {
			_, is := e.Event.(event.VolumeUnhealthy)
			return is && v.Match(e.Event)
		})].At
	}

	f.restart()
	time.Sleep(16 * time.Second) // until nothing on the node is new
	var ours, polled samples
	share := costOf(f.monitor).cpu
	for range kills {
		v, killed := kill()
		ours = append(ours, noticedAt(v).Sub(killed))
		time.Sleep(quiet)
	}
	share = (costOf(f.monitor).cpu - share) / kills

	// These kills are spread evenly over one interval, wherever in it the poll falls.
	f.restart(pollOnly...)
	killedAt := map[*node.Volume]time.Time{}
	for range kills {
		v, killed := kill()
		killedAt[v] = killed
		time.Sleep(pollInterval/kills - time.Since(killed))
	}
	for v, killed := range killedAt {
		polled = append(polled, noticedAt(v).Sub(killed))
	}
	sooner := polled.median().Seconds() / ours.median().Seconds()
	row("daemon killed -> VolumeUnhealthy", "%v", ours)
	row("  with --poll-only at 5 s", "%v", polled)
	row("  ratio", "%.0fx sooner, target >= 100x: %s", sooner, metOrMissed(sooner >= 100))
	row("the monitor's CPU for one death", "%v", share.Round(100*time.Microsecond))
}
