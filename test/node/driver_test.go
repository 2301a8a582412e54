package node

import (
	"context"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
)

func TestDriverIsIdempotentUntilToldToMountAgain(t *testing.T) {
	b := newBed(t, driver.Direct)
	b.pod.Publish(b.volume, Claim{})
	assert.Len(t, b.Mounts(), 1)
	b.driver.Inject(driver.Fault{Kind: driver.MountAgain})
	b.pod.Publish(b.volume, Claim{})
	assert.Len(t, b.Mounts().At(b.target), 2)
}

func TestDriverHonoursReadOnly(t *testing.T) {
	for _, mode := range []driver.Mode{driver.Staging, driver.Direct, driver.Tmpfs} {
		t.Run(string(mode), func(t *testing.T) {
			b := newBed(t, mode)
			p := b.NewPod()
			p.Publish(b.volume, Claim{ReadOnly: true})
			require.ErrorIs(t, os.Mkdir(p.Target(b.volume)+"/new", 0o755), unix.EROFS)
			assert.NoError(t, os.Mkdir(b.target+"/new", 0o755))
		})
	}
}

func TestDriverAnswersFromMemoryUntilUnpublished(t *testing.T) {
	b := newBed(t, driver.Direct)
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
	require.NoError(t, unix.Unmount(b.target, 0))
	b.pod.Publish(b.volume, Claim{})
	assert.Empty(t, b.Mounts())
	require.NoError(t, b.volume.unpublish(b.pod))
	b.pod.Publish(b.volume, Claim{})
	assert.Len(t, b.Mounts(), 1)
}

func TestDriverWipesOnlyWhenToldTo(t *testing.T) {
	b := newBed(t, driver.Staging)
	b.NewPod(b.volume).Delete()
	assert.DirExists(t, b.volume.Backing+"/dir")
	b.driver.Inject(driver.Fault{Kind: driver.Wipe})
	b.pod.Delete()
	assert.NoDirExists(t, b.volume.Backing+"/dir")
}

func TestDriverFailsTheChosenCalls(t *testing.T) {
	b := newBed(t, driver.Direct)
	require.NoError(t, unix.Unmount(b.target, 0))
	b.driver.Inject(
		driver.Fault{Kind: driver.RemoveTarget},
		driver.Fault{Kind: driver.Fail, VolumeID: "another"},
		driver.Fault{Kind: driver.Fail, Method: driver.Unpublish},
		driver.Fault{Kind: driver.Fail, Context: map[string]string{"zone": "b"}},
		driver.Fault{Kind: driver.Fail, Context: map[string]string{"zone": "a"}, Times: 2, Code: codes.Unauthenticated, EchoSecrets: true},
	)
	for range 2 {
		err := b.pod.TryPublish(b.volume, Claim{})
		assert.Equal(t, codes.Unauthenticated, status.Code(err))
		require.ErrorContains(t, err, "hush")
		assert.NoDirExists(t, b.target)
	}
	b.pod.Publish(b.volume, Claim{})
}

func TestHeldCallWhoseCallerLeaves(t *testing.T) {
	for kind, want := range map[driver.Kind]struct{ whileHeld, atLast int }{
		driver.Hang: {0, 0}, driver.HoldBefore: {0, 0}, driver.LandLate: {0, 1}, driver.HoldAfter: {1, 1},
	} {
		t.Run(string(kind), func(t *testing.T) {
			b := newBed(t, driver.Direct)
			var req csi.NodePublishVolumeRequest
			require.NoError(t, b.driver.Calls(driver.Publish)[0].Decode(&req))
			require.NoError(t, unix.Unmount(b.target, 0))
			b.driver.Inject(driver.Fault{Kind: kind})
			ctx, giveUp := context.WithCancel(t.Context())
			client, result := csi.NewNodeClient(b.driver.Dial()), make(chan error, 1)
			go func() {
				_, err := client.NodePublishVolume(ctx, &req)
				result <- err
			}()

			assert.Equal(t, b.target, b.driver.AwaitHeld().Path)
			assert.Len(t, b.Mounts(), want.whileHeld)
			giveUp()
			require.Error(t, <-result)
			// A later call on the connection reaches the driver after the cancellation.
			_, err := client.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
			require.NoError(t, err)
			b.driver.Release()
			b.driver.AwaitIdle()
			assert.Len(t, b.Mounts(), want.atLast)
		})
	}
}

func TestDriverRepairsItselfByStacking(t *testing.T) {
	b := newBed(t, driver.Staging)
	private := b.start()
	slave := b.pod.Start(Mount{Volume: b.volume, Path: "/data", Options: container.Options{Propagation: container.HostToContainer}})
	b.volume.KillDaemon()
	b.volume.StackFresh()

	assert.Len(t, b.Mounts().At(b.target), 2)
	assertReads(t, slave, "/data/dir/file")
	_, err := private.Read("/data/dir/file")
	require.ErrorIs(t, err, unix.ENOTCONN)
	b.pod.Delete()
	assert.Empty(t, b.Mounts())
}

func TestDaemonsDieWithTheirDriver(t *testing.T) {
	b := newBed(t, driver.Staging)
	b.driver.Restart()
	require.ErrorIs(t, unix.Statfs(b.target, new(unix.Statfs_t)), unix.ENOTCONN)
	b.pod.Delete()
	assertReads(t, b.NewPod(b.volume).Start(Mount{Volume: b.volume, Path: "/data"}), "/data/dir/file")
}

func TestDriverLogsUnknownFields(t *testing.T) {
	b := newBed(t, driver.Tmpfs)
	unknown := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new")
	req := &csi.NodeGetCapabilitiesRequest{}
	req.ProtoReflect().SetUnknown(unknown)
	_, err := csi.NewNodeClient(b.driver.Dial()).NodeGetCapabilities(t.Context(), req)
	require.NoError(t, err)
	assert.Equal(t, unknown, b.driver.Calls(driver.Capabilities)[0].Request)
}

func TestDriverOffersRegistration(t *testing.T) {
	n := New(t)
	d := n.StartDriver(driver.Config{Mode: driver.Tmpfs, Registration: n.RegistrationSocket(), Advertise: "/proxy.sock"})
	conn, err := grpc.NewClient("unix://"+d.Registration, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	info, err := registration.NewRegistrationClient(conn).GetInfo(t.Context(), &registration.InfoRequest{})
	require.NoError(t, err)
	assert.Equal(t, "/proxy.sock", info.GetEndpoint())
	counts, err := d.Control().Registrations()
	require.NoError(t, err)
	assert.Equal(t, driver.Registrations{Asked: 1}, counts)
}
