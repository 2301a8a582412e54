package e2e

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestProviderMovesCostAConnectedClientNoCall(t *testing.T) {
	for name, flags := range map[string][]string{"events": {"--poll-interval=1h"}, "poll": {"--poll-only", "--poll-interval=20ms"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := node.New(t)
			dirs := []string{n.ProviderDir, n.Dir + "/second"}
			p, err := provider.Start(dirs[0] + "/vault.sock")
			require.NoError(t, err)
			defer func() { p.Stop() }()
			m := n.StartMonitor(append(flags, "--provider-dir="+dirs[1], "--relay-dir="+n.Dir+"/relay")...)
			conn, err := grpc.NewClient("unix://"+n.Dir+"/relay/vault.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
			answers := func(options ...grpc.CallOption) {
				t.Helper()
				ctx, cancel := context.WithTimeout(t.Context(), node.WaitLimit)
				defer cancel()
				reply, err := v1alpha1.NewCSIDriverProviderClient(conn).Version(ctx, &v1alpha1.VersionRequest{}, options...)
				require.NoError(t, err)
				require.Equal(t, p.Path(), reply.GetRuntimeName())
			}

			for i := range 30 {
				answers()
				if i%3 == 0 {
					p.Kill()
				} else {
					p.Stop()
				}
				p, err = provider.Start(dirs[(i+1)/2%2] + "/vault.sock")
				require.NoError(t, err)
			}
			answers()
			assert.Equal(t, dirs[0]+"/vault.sock", node.AwaitCount[event.ProviderMoved](m, 15)[0].From)
			assert.NotEmpty(t, node.All[event.ClientEvicted](m))

			m.Stop()
			answers(grpc.WaitForReady(true)) // by the link that the relay left
		})
	}
}
