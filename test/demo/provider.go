package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (s *stage) moveProvider() {
	fmt.Println("\n1. A provider moves its socket")
	first, err := provider.Start(s.node.ProviderDir + "/vault.sock")
	s.must(err)
	relay := s.node.Dir + "/relay/vault.sock"
	node.Eventually(s.t, "the relay serves the provider", func() bool { _, err := os.Stat(relay); return err == nil })
	conn, err := grpc.NewClient("unix://"+relay, grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.must(err)
	defer func() { _ = conn.Close() }()
	answerer := func() string {
		ctx, cancel := context.WithTimeout(context.Background(), node.WaitLimit)
		defer cancel()
		reply, err := v1alpha1.NewCSIDriverProviderClient(conn).Version(ctx, &v1alpha1.VersionRequest{})
		s.must(err)
		return reply.GetRuntimeName()
	}
	s.say(0, "a client connected to %s is answered from %s", relay, answerer())

	first.Kill()
	s.say(0, "the provider is killed, and starts again in another directory")
	moved := time.Now()
	second, err := provider.Start(s.otherDir + "/vault.sock")
	s.must(err)
	s.t.Cleanup(second.Stop)
	from, answered := answerer(), time.Since(moved)
	e, noticed := node.AwaitAt[event.ProviderMoved](s.monitor)
	s.say(noticed.Sub(moved), "log: ProviderMoved socket=%s", e.Socket)
	s.say(answered, "the same connection is answered from %s", from)
}
