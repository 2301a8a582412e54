package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// input loads a monitor, and says what came of it.
type input func(node.T, *node.Node, *node.Monitor) string

// measureLimits gives the peak of a memory cgroup, which leaves out the pages of the program's file.
func measureLimits(t node.T) {
	for _, each := range []struct {
		name string
		load input
	}{
		{"floor: a monitor at rest", func(node.T, *node.Node, *node.Monitor) string { return "" }},
		{"250 relayed replies of 1 MiB at once", replies(250, 1<<20)},
		{"4 of 64 MiB at once", replies(4, forward.MaxMessageSize-1024)},
		{"1,024 of 16 kB at once", replies(forward.MaxCalls, 16_000)},
		{"a configuration of 2,000 long aliases", rejected("namespaces: [&a " + strings.Repeat("x", 50_000) + strings.Repeat(", *a", 2000) + "]")},
		{"one of 99,000 keys", rejected("drivers: {" + strings.Repeat("a,", 99_000) + "}")},
	} {
		limit, n := sandbox.CapMemory(t, sandbox.ChartMemory), node.New(t)
		n.Wrapper = limit.Wrapper()
		must(t, os.WriteFile(n.Dir+"/config.yaml", nil, 0o600))
		m := n.StartMonitor("--relay-dir="+n.Dir+"/relay", "--config="+n.Dir+"/config.yaml")
		outcome := each.load(t, n, m)
		m.Stop()
		row(each.name, "%d MiB at the peak, under a cap of %d: %s%s", limit.Peak()>>20, sandbox.ChartMemory>>20, metOrMissed(limit.Kills() == 0), outcome)
	}
}

func replies(count, size int) input {
	return func(t node.T, n *node.Node, _ *node.Monitor) string {
		p, err := provider.Start(n.ProviderDir + "/vault.sock")
		must(t, err)
		defer p.Stop()
		path := n.Dir + "/relay/vault.sock"
		node.Eventually(t, "the relay's socket", func() bool { _, err := os.Stat(path); return err == nil })
		conn := dial(t, path)
		defer func() { _ = conn.Close() }()

		p.SetReplySize(size)
		p.Hang()
		var calls sync.WaitGroup
		var answered atomic.Int32
		for range count {
			calls.Go(func() {
				_, err := v1alpha1.NewCSIDriverProviderClient(conn).Mount(context.Background(), &v1alpha1.MountRequest{}, grpc.MaxCallRecvMsgSize(forward.MaxMessageSize))
				if err == nil {
					answered.Add(1)
				}
			})
		}
		node.Eventually(t, "the calls to arrive", func() bool { return p.Calls().Mount == count })
		p.Resume()
		calls.Wait()
		return fmt.Sprintf("; %d answered", answered.Load())
	}
}

func rejected(config string) input {
	return func(t node.T, n *node.Node, m *node.Monitor) string {
		must(t, os.WriteFile(n.Dir+"/next.yaml", []byte(config), 0o600))
		must(t, os.Rename(n.Dir+"/next.yaml", n.Dir+"/config.yaml"))
		node.Await[event.ConfigRejected](m)
		return "; refused"
	}
}
