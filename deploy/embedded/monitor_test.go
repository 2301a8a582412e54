package embedded_test

import (
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/deploy/embedded"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func optionsFor(n *node.Node) embedded.Options {
	return embedded.Options{Endpoint: "unix://" + n.Dir + "/csi.sock", KubeletDir: n.KubeletDir, StateDir: n.StateDir}
}

func TestNewSaysWhichOptionIsWrong(t *testing.T) {
	n := node.New(t)
	require.NoError(t, os.WriteFile(n.Dir+"/file", nil, 0o600))
	for want, spoil := range map[string]func(*embedded.Options){
		`endpoint ""`:         func(o *embedded.Options) { o.Endpoint = "" },
		`endpoint "tcp://:1"`: func(o *embedded.Options) { o.Endpoint = "tcp://:1" },
		"kubelet's directory": func(o *embedded.Options) { o.KubeletDir = n.StateDir },
		"state directory":     func(o *embedded.Options) { o.StateDir = n.Dir + "/file/state" },
		"negative":            func(o *embedded.Options) { o.HangGrace = -1 },
		"drivers.d.repair":    func(o *embedded.Options) { o.Policy.Drivers = map[string]repair.DriverPolicy{"d": {Repair: "always"}} },
	} {
		opts := optionsFor(n)
		spoil(&opts)
		_, err := embedded.New(opts)
		assert.ErrorContains(t, err, want)
	}
}

// tmpfsDriver runs in the test's process. It panics once after panics is set.
type tmpfsDriver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	panics atomic.Bool
}

func (*tmpfsDriver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "tmpfs.example"}, nil
}

func (*tmpfsDriver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d *tmpfsDriver) NodePublishVolume(_ context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if d.panics.Swap(false) {
		panic("a bug in the driver")
	}
	return &csi.NodePublishVolumeResponse{}, unix.Mount("tmpfs", req.GetTargetPath(), "tmpfs", 0, "")
}

func recovering(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = status.Errorf(codes.Internal, "%v", cause)
		}
	}()
	return handler(ctx, req)
}

// inProcess is a tmpfsDriver with its monitor.
type inProcess struct {
	tmpfsDriver
	t       *testing.T
	monitor *embedded.Monitor
	kubelet csi.NodeClient
	target  string
	// stop ends the monitor's Run, and leaves the server.
	stop   func()
	events sync.Map // of event.Event, by name
}

func startInProcess(t *testing.T, reportOnly bool, changes ...func(*embedded.Options)) *inProcess {
	n := node.New(t)
	d := &inProcess{t: t, target: n.HostPath()}
	opts := optionsFor(n)
	opts.ReportOnly, opts.Events = reportOnly, func(e event.Event) { d.events.Store(event.Name(e), e) }
	for _, change := range changes {
		change(&opts)
	}
	var err error
	d.monitor, err = embedded.New(opts)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- d.monitor.Run(ctx) }() // before the server listens
	d.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ended)
	})

	server := grpc.NewServer(grpc.ChainUnaryInterceptor(recovering, d.monitor.Intercept))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, d)
	listener, err := net.Listen("unix", n.Dir+"/csi.sock")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(opts.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	d.kubelet = csi.NewNodeClient(conn)
	t.Cleanup(func() {
		d.stop()
		_ = conn.Close()
		server.Stop()
	})
	return d
}

func (d *inProcess) publish() error {
	_, err := d.kubelet.NodePublishVolume(d.t.Context(), &csi.NodePublishVolumeRequest{VolumeId: "v", TargetPath: d.target})
	return err
}

// loseMount waits until the volume has been probed, and then takes its mount away.
func (d *inProcess) loseMount() {
	d.t.Helper()
	node.Eventually(d.t, "the volume's figures", func() bool {
		stats, err := d.kubelet.NodeGetVolumeStats(d.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: d.target})
		return err == nil && stats.GetUsage()[0].GetTotal() > 0
	})
	require.NoError(d.t, unix.Unmount(d.target, unix.MNT_DETACH))
}

func (d *inProcess) await(name string) event.Event {
	d.t.Helper()
	node.Eventually(d.t, name, func() bool { _, seen := d.events.Load(name); return seen })
	e, _ := d.events.Load(name)
	return e.(event.Event)
}

func TestReportOnlyRepairsNothing(t *testing.T) {
	d := startInProcess(t, true)
	require.NoError(t, d.publish())
	d.loseMount()
	assert.Equal(t, event.ReportOnly, d.await("RepairSkipped").(event.RepairSkipped).Cause)
}

func TestPanicThatTheDriverRecoversFromHoldsUpNoRepair(t *testing.T) {
	d := startInProcess(t, false)
	require.NoError(t, d.publish())
	d.panics.Store(true)
	require.ErrorContains(t, d.publish(), "a bug in the driver")
	d.loseMount()
	assert.Equal(t, event.ActionRemount, d.await("VolumeRecovered").(event.VolumeRecovered).Action)
}

func TestDriverStillServesAfterRunWhichRunsOnce(t *testing.T) {
	d := startInProcess(t, false)
	require.NoError(t, d.publish())
	d.stop()
	require.ErrorContains(t, d.monitor.Run(t.Context()), "run before")
	require.NoError(t, d.publish())
	_, err := d.kubelet.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: d.target})
	require.NoError(t, err)
	_, err = d.kubelet.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: "v", TargetPath: d.target})
	assert.Equal(t, codes.Unimplemented, status.Code(err), "the driver's own error")
}

func TestSinkThatBlocksHoldsUpNothing(t *testing.T) {
	reading := make(chan struct{})
	d := startInProcess(t, false, func(opts *embedded.Options) {
		store := opts.Events
		opts.Events = func(e event.Event) { <-reading; store(e) }
	})
	read := sync.OnceFunc(func() { close(reading) })
	defer read()
	require.NoError(t, d.publish())
	d.loseMount()
	node.Eventually(t, "the repair", func() bool { mounted, _ := mountinfo.Mounted(d.target); return mounted })
	d.stop()
	read()
	d.await("VolumeUnhealthy")
}

func TestRemovedStateDirectoryIsMadeAgain(t *testing.T) {
	var dir string
	d := startInProcess(t, false, func(opts *embedded.Options) { opts.StateDir += "/own"; dir = opts.StateDir })
	require.NoError(t, d.publish())
	require.NoError(t, os.RemoveAll(dir))
	d.stop()
	assert.DirExists(t, dir+"/locks")
	assert.Contains(t, d.await("StateFailed").(event.StateFailed).Error, "made again from memory")
}
