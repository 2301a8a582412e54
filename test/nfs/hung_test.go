//go:build nfs

package nfs

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/healthwire"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestShortOutageIsReportedAndLeftAlone(t *testing.T) {
	b := newBed(t)
	b.start(failover(true, os.Getenv("NFS_A")), "--hang-grace=1h")
	b.bystander()
	a := b.app(b.server.ip())
	require.NoError(t, a.StartWriter("/data/log", 50*time.Millisecond))

	b.server.blackhole()
	lost := time.Now()
	opened, at := node.AwaitAt[event.VolumeUnhealthy](b.monitor)
	t.Logf("reported %v after the server went silent, with a poll of 1s and a probe timeout of %v", at.Sub(lost), probeTimeout)
	assert.Equal(t, event.Unresponsive, opened.Reason)
	assert.Equal(t, b.server.address(), opened.Server)
	target := a.pod.Target(a.volume)
	stats, err := csi.NewNodeClient(b.driver.Dial()).NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: a.volume.Handle, VolumePath: target})
	require.NoError(t, err)
	assert.True(t, stats.GetVolumeCondition().GetAbnormal())
	assert.Contains(t, stats.GetVolumeCondition().GetMessage(), b.server.address())
	entries, err := healthwire.Ask(t.Context(), b.driver.Dial(), a.volume.Handle, target)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, "Unresponsive", entries[0].Reason)
	assert.Contains(t, entries[0].Message, b.server.address())

	b.server.restore()
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
	progress, err := a.StopWriter("/data/log")
	require.NoError(t, err)
	assert.Zero(t, progress.Failures)
	require.NoError(t, app.Verify(a.export+"/log", progress))
	assert.Equal(t, 1, b.publishes(a))
}

func TestSilentServerWithNoAlternativeStalls(t *testing.T) {
	b := newBed(t)
	b.start("", "--stall-after=1s")
	a := b.app(b.server.ip())
	before := b.Mounts()
	b.server.blackhole()
	stalled := node.Await[event.RecoveryStalled](b.monitor)
	assert.Equal(t, event.ServerDown, stalled.Cause)
	assert.Contains(t, stalled.Detail, b.server.address())
	b.monitor.Stop()
	assert.Equal(t, before, b.Mounts())
	assert.Equal(t, 1, b.publishes(a))
}

func TestBlackHoledServerIsFailedOver(t *testing.T) {
	b := newBed(t)
	second := newServer(t)
	b.start(failover(false, second.ip()))
	b.bystander()
	idle := b.app(b.server.ip())
	reader := b.appOn(idle.volume, idle.export)
	require.NoError(t, reader.Open("/data/dir/file"))
	inside := idle.Mounts().Shape()

	b.server.blackhole()
	go func() { _, _ = reader.Read("/data/file") }() // and stays blocked
	_, reported := node.AwaitAt[event.VolumeUnhealthy](b.monitor)
	assert.Equal(t, second.address(), node.Await[event.VolumeFailedOver](b.monitor).Address)
	recovered := node.Await[event.VolumeRecovered](b.monitor)
	require.NoError(t, idle.Write("/data/after", "text"))
	late := time.Since(reported.Add(hangGrace - probeTimeout))
	t.Logf("the container wrote again %v after the grace ended", late)
	assert.Less(t, late, 5*time.Second)
	assert.Equal(t, event.ActionFailover, recovered.Action)
	assert.Equal(t, 2, recovered.Containers)
	assert.Equal(t, inside, idle.Mounts().Shape())
	assert.Empty(t, node.All[event.RepairSkipped](b.monitor), "neither an idle pod nor a reader holds it off")

	// The first server returns. The volume stays, also through a restart and a later repair.
	b.server.restore()
	b.monitor.Stop()
	b.monitor = b.StartMonitor(b.flags...)
	node.Eventually(t, "status shows the alternative", func() bool {
		status, _ := b.Command("status").Output()
		return strings.Contains(string(status), second.address())
	})
	assert.Equal(t, 4, b.publishes(idle))
	idle.recreateExport(t, "second")
	node.Eventually(t, "the stale export is repaired", func() bool { text, _ := idle.Read("/data/file"); return text == "second" })
	assert.Equal(t, second.ip(), b.serverAt(idle))
	assert.Empty(t, node.All[event.VolumeFailedOver](b.monitor))
}

func TestLastUnmountOfAHungServerBlocksNothing(t *testing.T) {
	b := newBed(t)
	b.start(failover(false, os.Getenv("NFS_A")))
	a := b.app(b.server.ip())
	require.NoError(t, a.Write("/data/before", "text"))
	b.server.blackhole()
	node.Await[event.VolumeRecovered](b.monitor)
	a.reads(t, "first")
	// With the stuck probe gone, nothing at all holds the old mount.
	b.monitor.Stop()
	b.monitor = b.StartMonitor(b.flags...)
	a.pod.Delete()
	b.monitor.Stop()
}

func TestPendingWritesHoldOffTheFailover(t *testing.T) {
	for name, killed := range map[string]bool{"blocked in close": false, "killed in close": true} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.start(failover(false, newServer(t).ip()))
			a := b.app(b.server.ip())
			writer := a.pod.Start(node.Mount{Volume: a.volume, Path: "/data"})
			require.NoError(t, writer.OpenWritable("/data/pending"))
			require.NoError(t, writer.WriteHeld("/data/pending", "first")) // so that the next needs nothing from the server
			b.server.blackhole()
			require.NoError(t, writer.WriteHeld("/data/pending", "unwritten"))
			closed := make(chan error, 1)
			go func() { closed <- writer.Close("/data/pending") }()
			node.Eventually(t, "the descriptor is gone", func() bool {
				links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", writer.PID()))
				return !slices.ContainsFunc(links, func(link string) bool { to, _ := os.Readlink(link); return to == "/data/pending" })
			})
			if killed {
				writer.Signal(unix.SIGKILL)
			}

			assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, cause(event.PendingWrites)).Detail, "waiting in close")
			assert.Equal(t, b.server.ip(), b.serverAt(a))
			require.NoError(t, os.WriteFile(b.Dir+"/config.yaml", []byte("paused: true"), 0o644))
			node.Await[event.ConfigReloaded](b.monitor) // so that no failover races the server's return
			b.server.restore()
			assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
			if !killed {
				require.NoError(t, <-closed)
			}
			node.Eventually(t, "the data is on the server", func() bool {
				data, _ := os.ReadFile(a.export + "/pending")
				return strings.Contains(string(data), "unwritten")
			})
			assert.Equal(t, 1, b.publishes(a))
		})
	}
}

func TestWritesThatNoProcessHoldsHoldOffTheFailover(t *testing.T) {
	b := newBed(t)
	b.start(failover(false, os.Getenv("NFS_A")))
	a := b.app(b.server.ip())
	require.NoError(t, a.Map("/data/file"))
	require.NoError(t, a.WriteHeld("/data/file", "dirty"))
	reader, err := os.Open(a.pod.Target(a.volume) + "/file")
	require.NoError(t, err)
	defer reader.Close()
	b.server.blackhole()
	// The kernel would start the write by itself within 30 s.
	require.NoError(t, unix.SyncFileRange(int(reader.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE))
	require.NoError(t, a.Close("/data/file"))
	assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, cause(event.PendingWrites)).Detail, "on their way to "+b.server.address())
}

func TestAllowPendingWritesFailsOverUnderAWriter(t *testing.T) {
	b := newBed(t)
	b.start(failover(true, os.Getenv("NFS_A")))
	a := b.app(b.server.ip())
	require.NoError(t, a.OpenWritable("/data/pending"))
	b.server.blackhole()
	assert.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor).OpenFiles)
	require.NoError(t, a.Write("/data/after", "text"))
}

func TestHungAlternativeIsGivenUp(t *testing.T) {
	b := newBed(t)
	// The kernel folds a second address of the same server into the hung client.
	b.start(failover(false, b.server.secondIP()), "--call-timeout=3s")
	a := b.app(b.server.ip())
	before := b.Mounts().Shape()
	b.server.blackhole()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "did not answer within 3s")
	b.monitor.Stop()
	assert.Equal(t, b.server.ip(), b.serverAt(a), "the old mount is back")
	assert.Equal(t, before, b.Mounts().Shape())

	// When the server returns, the call that was given up lands on top.
	b.start("")
	b.server.restore()
	b.driver.AwaitIdle()
	node.Eventually(t, "the table is as it was", func() bool { return slices.Equal(before, b.Mounts().Shape()) })
	a.reads(t, "first")
}

// tunnel forwards a loopback port to the server, as the TLS proxy of EFS does.
func tunnel(t *testing.T, to string) (port int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = near.Close() })
			go func() {
				far, err := new(net.Dialer).DialContext(t.Context(), "tcp", to)
				if err != nil {
					return
				}
				go func() { _, _ = io.Copy(near, far) }()
				_, _ = io.Copy(far, near)
				_ = far.Close()
			}()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func TestTunnelIsDetachedOnlyForAnAlternativeThatAnswers(t *testing.T) {
	b := newBed(t)
	second := newServer(t)
	b.start(failover(false, second.ip()), "--call-timeout=10s")
	a := b.app("127.0.0.1", fmt.Sprint("port=", tunnel(t, b.server.address())))
	second.blackhole()
	b.server.blackhole()
	assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, cause(event.LocalTunnel)).Detail, "is a local tunnel")
	assert.Equal(t, 1, b.publishes(a))

	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Times: 2})
	second.restore()
	assert.Contains(t, node.Await[event.RemountFailed](b.monitor).Error, "and from the original again")
	node.Await[event.VolumeRecovered](b.monitor)
	var servers []string
	for _, call := range b.driver.Calls(driver.Publish) {
		var request csi.NodePublishVolumeRequest
		require.NoError(t, call.Decode(&request))
		servers = append(servers, request.GetVolumeContext()[driver.KeyServer])
	}
	assert.Equal(t, []string{"127.0.0.1", second.ip(), "127.0.0.1", second.ip()}, servers)
	a.reads(t, "first")
}
