package csiproxy

import (
	"context"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/test/healthwire"
)

// canned is a driver that answers each method with fixed bytes, or never.
type canned struct {
	capabilities []capability
	replies      map[string][]byte
}

func marshal(t *testing.T, m proto.Message) []byte {
	raw, err := proto.Marshal(m)
	require.NoError(t, err)
	return raw
}

// start runs a proxy for the driver. Volume "v" belongs at the returned path, where nothing is mounted.
func (d canned) start(t *testing.T) (conn *grpc.ClientConn, path string) {
	dir, err := os.MkdirTemp("", "proxy")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	capabilities := &csi.NodeGetCapabilitiesResponse{}
	for _, c := range d.capabilities {
		capabilities.Capabilities = append(capabilities.Capabilities, newCapability(c))
	}
	d.replies[csi.Identity_GetPluginInfo_FullMethodName] = marshal(t, &csi.GetPluginInfoResponse{Name: "d"})
	d.replies[csi.Node_NodeGetCapabilities_FullMethodName] = marshal(t, capabilities)
	handlers := map[string]forward.Handler{}
	for method, reply := range d.replies {
		handlers[method] = func(ctx context.Context, _ []byte, _ forward.Next) ([]byte, error) {
			if reply == nil {
				<-ctx.Done()
			}
			return reply, ctx.Err()
		}
	}
	listener, err := net.Listen("unix", dir+"/driver")
	require.NoError(t, err)
	server := forward.NewServer(forward.Options{Unary: handlers})

	clients := registry.NewDriver(dir+"/driver", registry.ClientOptions{})
	volumes, err := registry.NewVolumes(registry.VolumeOptions{PollOnly: true})
	require.NoError(t, err)
	proxy, err := New(Options{Address: dir + "/driver", Listen: "unix://" + dir + "/proxy", Driver: clients, StateDir: dir})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, server.Serve(listener)) })
	running.Go(func() { volumes.Run(t.Context()) })
	running.Go(func() { assert.NoError(t, proxy.Run(t.Context(), volumes)) })
	conn, err = grpc.NewClient("unix://"+dir+"/proxy", grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		server.Shutdown(0)
		running.Wait()
		clients.Close()
	})

	id, path := registry.VolumeID{Driver: "d", Handle: "v"}, dir+"/target"
	volumes.Expect(id, registry.Target, path)
	require.Eventually(t, func() bool { v, _ := volumes.Get(id); return v.Faulty() }, time.Minute, time.Millisecond)
	return conn, path
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDriversOwnHealthIsMergedIntoBothInterfaces(t *testing.T) {
	const statsMethod = csi.Node_NodeGetVolumeStats_FullMethodName
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: 42}}
	for name, tc := range map[string]struct {
		driver  canned
		total   int64
		message string
		theirs  []healthwire.Entry
	}{
		"none":         {driver: canned{nil, map[string][]byte{}}},
		"silent stats": {driver: canned{[]capability{canStats, canCondition, canHealth}, map[string][]byte{statsMethod: nil, healthMethod: nil}}},
		"no usage":     {driver: canned{[]capability{canStats}, map[string][]byte{statsMethod: {}}}},
		"the older": {
			driver: canned{[]capability{canStats, canCondition}, map[string][]byte{statsMethod: marshal(t, &csi.NodeGetVolumeStatsResponse{
				Usage: usage, VolumeCondition: &csi.VolumeCondition{Abnormal: true, Message: "one path lost"},
			})}},
			total: 42, message: "; one path lost",
			theirs: []healthwire.Entry{{Status: healthwire.Degraded, Reason: "VolumeConditionAbnormal", Message: "one path lost"}},
		},
		"the newer": {
			driver: canned{[]capability{canStats, canHealth}, map[string][]byte{
				statsMethod:  marshal(t, &csi.NodeGetVolumeStatsResponse{Usage: usage}),
				healthMethod: encodeHealthReply("v", []healthEntry{{3, "Corrupt", "bad block"}}),
			}},
			total: 42, message: "; Corrupt: bad block", theirs: []healthwire.Entry{{Status: 3, Reason: "Corrupt", Message: "bad block"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			conn, path := tc.driver.start(t)
			ours := "nothing is mounted at " + path
			stats, err := csi.NewNodeClient(conn).NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: path})
			require.NoError(t, err)
			require.Len(t, stats.GetUsage(), 1)
			assert.Equal(t, tc.total, stats.GetUsage()[0].GetTotal())
			assert.True(t, stats.GetVolumeCondition().GetAbnormal())
			assert.Equal(t, "NotMounted: "+ours+tc.message, stats.GetVolumeCondition().GetMessage())

			entries, err := healthwire.Ask(t.Context(), conn, "v", path)
			require.NoError(t, err)
			assert.ElementsMatch(t, append(tc.theirs, healthwire.Entry{Status: healthwire.Inaccessible, Reason: "NotMounted", Message: ours}), entries)
		})
	}
}

func TestUnknownVolumeIsNotFound(t *testing.T) {
	conn, path := canned{replies: map[string][]byte{}}.start(t)
	_, err := healthwire.Ask(t.Context(), conn, "other", path)
	assert.Equal(t, codes.NotFound, status.Code(err))
	_, err = csi.NewNodeClient(conn).NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: "/elsewhere"})
	assert.Equal(t, codes.NotFound, status.Code(err))
}

func FuzzHealthMessages(f *testing.F) {
	f.Add(healthRequest{"v", "/p", "/s"}.encode())
	f.Add(encodeHealthReply("v", []healthEntry{{degraded, "Slow", "late"}}))
	f.Add([]byte{0x0a, 0xff})
	f.Fuzz(func(t *testing.T, raw []byte) {
		if request, ok := parseHealthRequest(raw); ok {
			again, _ := parseHealthRequest(request.encode())
			require.Equal(t, request, again)
		}
		entries := parseHealthEntries(raw)
		require.Equal(t, entries, parseHealthEntries(encodeHealthReply("v", entries)))
	})
}
