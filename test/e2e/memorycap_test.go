package e2e

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"sigs.k8s.io/secrets-store-csi-driver/provider/v1alpha1"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// newCappedBed runs the monitor as it is shipped, under the chart's memory limit, with a relay.
// At the test's end nothing may have been killed, and a volume must still be repaired.
func newCappedBed(t *testing.T, config string) *bed {
	t.Parallel()
	sandbox.NeedFUSE(t)
	limit := sandbox.CapMemory(t, sandbox.ChartMemory)
	b := &bed{Node: node.New(t), t: t}
	b.Wrapper, b.Binary = limit.Wrapper(), node.ShippedMonitorBinary(t)
	b.driver = b.StartDriver(driver.Config{})
	b.flags = append(b.driver.UseProxy(), "--heal=*", "--poll-interval=1h", "--relay-dir="+b.Dir+"/relay", b.configure(config))
	b.start()
	v, _, c := b.app()
	t.Cleanup(func() {
		t.Logf("peak: %d MiB", limit.Peak()>>20)
		require.Zero(t, limit.Kills())
		b.driver.Clear()
		b.killAndRecover(v)
		reads(t, c, "/data/file", "root")
	})
	return b
}

func (b *bed) relayedProvider(name string) (*provider.Provider, v1alpha1.CSIDriverProviderClient) {
	p, err := provider.Start(b.ProviderDir + "/" + name + ".sock")
	require.NoError(b.t, err)
	b.t.Cleanup(p.Stop)
	path := b.Dir + "/relay/" + name + ".sock"
	node.Eventually(b.t, "the relay's socket", func() bool { _, err := os.Stat(path); return err == nil })
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(forward.MaxMessageSize)))
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	return p, v1alpha1.NewCSIDriverProviderClient(conn)
}

// flood makes calls side by side. Each must be answered, or refused for want of room.
type flood struct {
	sync.WaitGroup
	answered, refused atomic.Int32
}

func (f *flood) start(t *testing.T, count int, call func() error) {
	for range count {
		f.Go(func() {
			if err := call(); err == nil {
				f.answered.Add(1)
			} else if assert.Equal(t, codes.ResourceExhausted, status.Code(err), "%v", err) {
				f.refused.Add(1)
			}
		})
	}
}

func TestFloodOfRepliesFitsUnderTheMemoryCap(t *testing.T) {
	b := newCappedBed(t, "")
	first, firstClient := b.relayedProvider("first")
	second, secondClient := b.relayedProvider("second")
	for _, each := range []struct{ calls, size int }{{150, 1 << 20}, {3, forward.MaxMessageSize - 1024}} {
		var f flood
		for p, client := range map[*provider.Provider]v1alpha1.CSIDriverProviderClient{first: firstClient, second: secondClient} {
			want := p.Calls().Mount + each.calls
			p.SetReplySize(each.size)
			p.Hang()
			f.start(t, each.calls, func() error { _, err := client.Mount(t.Context(), &v1alpha1.MountRequest{}); return err })
			node.Eventually(t, "the calls to arrive", func() bool { return p.Calls().Mount == want })
		}
		first.Resume()
		second.Resume()
		f.Wait()
		assert.NotZero(t, f.answered.Load())
	}
}

func TestFloodOfRequestsFitsUnderTheMemoryCap(t *testing.T) {
	b := newCappedBed(t, "")
	p, relayed := b.relayedProvider("vault")
	p.Hang()
	b.driver.Inject(driver.Fault{Method: driver.Unpublish, Kind: driver.HoldBefore})
	proxied := csi.NewNodeClient(b.driver.Dial())
	v := b.volume()
	const large, small, tooMany = 300, forward.MaxCalls, 10

	var throughProxy, throughRelay flood
	request := &csi.NodeUnpublishVolumeRequest{VolumeId: v.Handle, TargetPath: b.HostPath()}
	request.ProtoReflect().SetUnknown(append([]byte{0x7a, 0x80, 0x80, 0x40}, make([]byte, 1<<20)...)) // field 15, of 1 MiB
	throughProxy.start(t, large, func() error { _, err := proxied.NodeUnpublishVolume(t.Context(), request); return err })
	mount := &v1alpha1.MountRequest{Secrets: strings.Repeat("s", 16_000)}
	throughRelay.start(t, small+tooMany, func() error { _, err := relayed.Mount(t.Context(), mount); return err })
	node.Eventually(t, "the refusals", func() bool {
		return throughProxy.refused.Load() >= large-forward.MaxBytes>>20 && throughRelay.refused.Load() == tooMany
	})
	_, err := relayed.Version(t.Context(), &v1alpha1.VersionRequest{})
	assert.ErrorContains(t, err, "calls are under way")
	_, other := b.relayedProvider("other")
	_, err = other.Mount(t.Context(), &v1alpha1.MountRequest{Secrets: strings.Repeat("s", 2<<20)})
	assert.ErrorContains(t, err, "no room", "the proxy and the relay have one budget")
	b.app() // kubelet's usual calls pass meanwhile

	b.driver.Clear()
	b.driver.Release()
	p.Resume()
	throughProxy.Wait()
	throughRelay.Wait()
	assert.NotZero(t, throughProxy.answered.Load())
	assert.EqualValues(t, small, throughRelay.answered.Load())
}

func TestAnyConfigurationFitsUnderTheMemoryCap(t *testing.T) {
	b := newCappedBed(t, "")
	for _, text := range []string{
		"namespaces: [&a " + strings.Repeat("x", 50_000) + strings.Repeat(", *a", 2000) + "]",
		"drivers: {" + strings.Repeat("a,", 500_000) + "}",
		"drivers: {" + strings.Repeat("a,", 99_000) + "}",
		"namespaces: [" + strings.Repeat("A,", 99_000) + "]",
		strings.Repeat("- ", 99_000),
		strings.Repeat("#\n\n", 340_000) + "x",
		strings.Repeat("#", 1<<20+1),
	} {
		b.configure(text)
		node.Await[event.ConfigRejected](b.monitor)
	}
}
