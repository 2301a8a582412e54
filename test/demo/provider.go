package main

import (
	"context"
	"fmt"
	"time"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (s *stage) cureStuckDriver() {
	fmt.Println("\n1. A provider moves its socket, and a driver that cached the old path is stuck")
	oldPath, newDir := s.node.ProviderDir+"/vault.sock", s.node.Dir+"/moved"
	start := func(path string) *provider.Provider {
		p, err := provider.Start(path)
		s.must(err)
		s.t.Cleanup(p.Kill)
		return p
	}
	driver := provider.NewDriver(s.node.ProviderDir, newDir)
	defer driver.Close()
	ctx, cancel := context.WithTimeout(context.Background(), node.WaitLimit)
	defer cancel()
	answerer := func() string {
		from, err := driver.Ask(ctx, "vault")
		s.must(err)
		return from
	}

	p := start(oldPath)
	s.say(0, "a client that caches as the Secrets Store driver does is answered from %s", answerer())
	p.Kill()
	p = start(newDir + "/vault.sock")
	s.must(driver.AwaitStuck(ctx, "vault"))
	s.say(0, "the provider is killed and starts in another directory; the client's calls time out")

	s.say(0, "csi-medic starts, with --serve-old-sockets")
	began := time.Now()
	monitor := s.node.StartMonitor("--serve-old-sockets", "--provider-dir="+newDir, "--poll-interval=1h")
	served, at := node.AwaitAt[event.OldSocketServed](monitor)
	s.say(at.Sub(began), "log: OldSocketServed path=%s", served.Path)
	from := answerer()
	s.say(time.Since(began), "the same client, at gRPC's next attempt, is answered from %s", from)

	s.say(0, "the provider is rolled back")
	began = time.Now()
	p.Stop()
	start(oldPath)
	from, answered := answerer(), time.Since(began)
	moved, at := node.AwaitAt[event.ProviderMoved](monitor)
	s.say(at.Sub(began), "log: ProviderMoved socket=%s", moved.Socket)
	s.say(answered, "the same client is answered from %s", from)
	monitor.Stop()
}
