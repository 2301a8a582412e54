package embedded_test

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/deploy/embedded"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/test/node"
)

// movingDriver mounts once from its original server, and then only from another.
type movingDriver struct {
	tmpfsDriver
	servers sync.Map // by target path
}

func (d *movingDriver) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	server := req.GetVolumeContext()["server"]
	if _, again := d.servers.Swap(req.GetTargetPath(), server); again && server == "" {
		return nil, status.Error(codes.Internal, "the original server is gone")
	}
	return d.tmpfsDriver.NodePublishVolume(ctx, req)
}

func TestDriverIsGivenTheServerInUseForANewPod(t *testing.T) {
	n, driver := node.New(t), &movingDriver{}
	opts := optionsFor(n)
	opts.HangGrace = time.Millisecond
	opts.Policy.Failover = []repair.Failover{{
		Driver: "tmpfs.example", Volumes: "*", Alternatives: []repair.Alternative{{VolumeContext: map[string]*string{"server": new("b")}}},
	}}
	monitor, err := embedded.New(opts)
	require.NoError(t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(monitor.Intercept))
	csi.RegisterIdentityServer(server, driver)
	csi.RegisterNodeServer(server, driver)
	listener, err := net.Listen("unix", n.Dir+"/csi.sock")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, monitor.Run(t.Context())) })
	t.Cleanup(running.Wait)
	conn, err := grpc.NewClient(opts.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	first := &inProcess{t: t, kubelet: csi.NewNodeClient(conn), target: n.HostPath()}
	require.NoError(t, first.publish())
	first.loseMount()
	node.Eventually(t, "the failover", func() bool {
		from, _ := driver.servers.Load(first.target)
		return from == "b"
	})
	second := &inProcess{t: t, kubelet: first.kubelet, target: n.HostPath()}
	require.NoError(t, second.publish())
	from, _ := driver.servers.Load(second.target)
	assert.Equal(t, "b", from)
}
