package main

import (
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (s *stage) killDaemon(d *node.Driver) {
	fmt.Println("\n2. A FUSE daemon dies under a running container")
	v := d.NewVolume(node.VolumeSpec{})
	v.Seed("file", "text")
	c := s.node.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"})
	s.must(c.StartWriter("/data/log", time.Millisecond))
	written := func(atLeast int) (progress app.Progress) {
		node.Eventually(s.t, "the application writes", func() bool {
			var err error
			progress, err = c.Progress("/data/log")
			s.must(err)
			return progress.Acknowledged >= atLeast
		})
		return progress
	}
	before := written(100).Acknowledged
	s.say(0, "process %d, in a mount namespace of its own, has written and fsynced %d records in /data", c.PID(), before)

	daemon := v.Daemons()[0]
	s.say(0, "the daemon, process %d, gets SIGKILL", daemon.PID)
	killed := time.Now()
	s.must(daemon.Kill())
	readAgain, err := c.AwaitRead("/data/file", node.WaitLimit)
	s.must(err)
	unhealthy, noticed := node.AwaitAt[event.VolumeUnhealthy](s.monitor)
	s.say(noticed.Sub(killed), "log: VolumeUnhealthy reason=%s", unhealthy.Reason)
	s.say(readAgain.Sub(killed), "process %d reads /data again", c.PID())
	recovered, verified := node.AwaitAt[event.VolumeRecovered](s.monitor)
	s.say(verified.Sub(killed), "log: VolumeRecovered action=%s containers=%d", recovered.Action, recovered.Containers)

	written(before + 100)
	progress, err := c.StopWriter("/data/log")
	s.must(err)
	s.must(app.Verify(v.Backing+"/log", progress))
	s.say(0, "process %d carried on: %d records, all intact; %d writes failed and were repeated", c.PID(), progress.Acknowledged, progress.Failures)
}
