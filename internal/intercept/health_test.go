package intercept

import (
	"context"
	"maps"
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
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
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

// start runs a Node before the driver. Volume "v" belongs at the returned path, where nothing is mounted.
func (d canned) start(t *testing.T) (conn *grpc.ClientConn, path string) { return d.startWith(t, nil) }

// startWith is start, with handlers for the methods that have no fixed answer.
func (d canned) startWith(t *testing.T, more map[string]forward.Handler) (conn *grpc.ClientConn, path string) {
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
	maps.Copy(handlers, more)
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

	driver := clients.NewDriver(dir+"/driver", clients.Options{})
	volumes, err := registry.NewVolumes(registry.VolumeOptions{PollOnly: true})
	require.NoError(t, err)
	node, err := New(Options{Address: dir + "/driver", Driver: driver, StateDir: dir})
	require.NoError(t, err)
	frontListener, err := net.Listen("unix", dir+"/proxy")
	require.NoError(t, err)
	front := forward.NewServer(forward.Options{
		Unary: node.Handlers(), Connect: func(ctx context.Context) (grpc.ClientConnInterface, error) { return driver.Await(ctx, "") },
	})
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, server.Serve(listener)) })
	running.Go(func() { volumes.Run(t.Context()) })
	running.Go(func() { node.Run(t.Context(), volumes, repair.New(volumes, repair.Options{}).Route) })
	running.Go(func() { assert.NoError(t, front.Serve(frontListener)) })
	conn, err = grpc.NewClient("unix://"+dir+"/proxy", grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		front.Shutdown(0)
		server.Shutdown(0)
		running.Wait()
		driver.Close()
	})

	id, path := volume.ID{Driver: "d", Handle: "v"}, dir+"/target"
	volumes.Expect(id, volume.Target, path)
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
		"silent stats": {driver: canned{[]capability{canStats, canCondition, canHealth}, map[string][]byte{statsMethod: nil, HealthMethod: nil}}},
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
				HealthMethod: encodeHealthReply("v", []healthEntry{{3, "Corrupt", "bad block"}}),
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
	f.Add(encodeHealthReply("v", []healthEntry{{statusDegraded, "Slow", "late"}}))
	f.Add([]byte{0x0a, 0xff})
	f.Fuzz(func(t *testing.T, raw []byte) {
		if request, ok := parseHealthRequest(raw); ok {
			again, _ := parseHealthRequest(request.encode())
			require.Equal(t, request, again)
		}
		require.Equal(t, parseCondition(raw), parseCondition(parseCondition(raw).encode()))
		entries := parseHealthEntries(raw)
		require.Equal(t, entries, parseHealthEntries(encodeHealthReply("v", entries)))
	})
}
