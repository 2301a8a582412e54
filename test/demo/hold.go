package main

import (
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// mountTime is how long the driver takes to mount.
	mountTime = 500 * time.Millisecond
	blocks    = 4
)

func (s *stage) killUnderReaders() {
	fmt.Printf("\n3. A FUSE daemon dies under busy readers, and the driver takes %v to mount again\n", mountTime)
	without, with := s.readThroughKill(0), s.readThroughKill(time.Minute)
	s.say(0, "%-28s %-16s %s", "errors seen by a reader", "without hold", "with hold")
	for i, way := range app.Ways() {
		s.say(0, "%-28s %-16d %d, in %d reads", "by "+way, without[i].Failed, with[i].Failed, with[i].Right)
		if with[i].Failed > node.ErrorsPerHeldDeath(s.t) || with[i].Wrong+without[i].Wrong > 0 {
			s.t.Errorf("the reader by %s: %+v with hold, and %+v without", way, with[i], without[i])
		}
	}
}

// readThroughKill returns how a reader of each way fares, on a node of its own.
func (s *stage) readThroughKill(hold time.Duration) (fared []app.Reads) {
	n := node.New(s.t)
	d := n.StartDriver(driver.Config{})
	monitor := n.StartMonitor(append(d.UseProxy(), "--heal=*", "--poll-interval=1h", d.HoldFlag(hold))...)
	v := d.NewVolume(node.VolumeSpec{})
	pod := n.NewPod(v)
	var readers []node.Reader
	for _, way := range app.Ways() {
		v.Seed(string(way), string(app.Pattern(string(way), blocks)))
		readers = append(readers, pod.StartReader(v, string(way), way, time.Millisecond))
	}
	if hold > 0 {
		n.AwaitConnectionsHeld(v)
	}
	d.Inject(driver.Fault{Kind: driver.ServeLate, Method: driver.Stage, Delay: mountTime})
	v.KillDaemon()
	node.Await[event.VolumeRecovered](monitor)
	for _, r := range readers {
		r.AwaitBlocks(25 * blocks)
	}
	for _, r := range readers {
		fared = append(fared, r.Stop())
	}
	monitor.Stop()
	return fared
}
