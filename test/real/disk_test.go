//go:build real

package real

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// diskSize is a little over the least that mkfs.xfs accepts. The image is sparse.
const diskSize = 320 << 20

// diskBed has one volume on a loop device, under nginx and two pods with SQLite.
type diskBed struct {
	*bed
	// medium serves the device's image, so its faults are those of the disk.
	medium filesystem.Daemon
	applications
}

func forEachDisk(t *testing.T, config string, test func(*testing.T, *diskBed)) {
	t.Parallel()
	for _, fsType := range []string{"btrfs", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			t.Parallel()
			b := &diskBed{}
			device := b.makeDisk(t, fsType)
			b.bed = newBed(t, driver.Block, config)
			v := b.driver.NewVolume(node.VolumeSpec{FSType: fsType, Context: map[string]string{driver.KeyDevice: device}})
			b.applications = b.startApplications(v)
			calls := len(b.driver.Calls(driver.Stage))
			test(t, b)
			assert.Len(t, b.driver.Calls(driver.Stage), calls, "a disk is never staged again")
		})
	}
}

// makeDisk returns a device with a new filesystem that holds the page.
func (b *diskBed) makeDisk(t *testing.T, fsType string) string {
	sandbox.NeedOffline(t)
	sandbox.NeedFUSE(t)
	needFilesystem(t, fsType)
	dir, err := os.MkdirTemp("", "disk")
	require.NoError(t, err)
	config := filesystem.Config{Backing: dir + "/backing", Path: dir + "/medium", Socket: dir + "/control"}
	for _, path := range []string{config.Backing, config.Path, dir + "/mount"} {
		require.NoError(t, os.Mkdir(path, 0o755))
	}
	require.NoError(t, os.WriteFile(config.Backing+"/image", nil, 0o600))
	require.NoError(t, os.Truncate(config.Backing+"/image", diskSize))
	output, err := exec.Command(sandbox.NeedProgram(t, "mkfs."+fsType), "-q", config.Backing+"/image").CombinedOutput()
	require.NoError(t, err, "%s", output)

	medium, ended, err := filesystem.Start(node.TestbedBinary(t), config)
	require.NoError(t, err)
	b.medium = medium
	t.Cleanup(func() {
		_ = medium.Kill() // The test may have.
		<-ended
		assert.NoError(t, unix.Unmount(config.Path, unix.MNT_DETACH))
		assert.NoError(t, os.RemoveAll(config.Backing))
	})
	device := loopDevice(t, config.Path+"/image")
	require.NoError(t, unix.Mount(device, dir+"/mount", fsType, 0, ""))
	seed(t, dir+"/mount")
	require.NoError(t, unix.Unmount(dir+"/mount", unix.MNT_DETACH))
	return device
}

// loopDevice returns a device that the kernel frees at its last close.
func loopDevice(t *testing.T, image string) string {
	backing, err := unix.Open(image, unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer func() { _ = unix.Close(backing) }()
	// So that every read reaches the medium. At open, the flag would go on to a tmpfs, which refuses it before Linux 6.6.
	_, err = unix.FcntlInt(uintptr(backing), unix.F_SETFL, unix.O_DIRECT)
	require.NoError(t, err)
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		sandbox.Missing(t, "loop devices")
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		require.NoError(t, err)
		loop, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		require.NoError(t, err)
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(backing), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if errors.Is(err, unix.EBUSY) { // Someone else took it first.
			_ = loop.Close()
			continue
		}
		t.Cleanup(func() { _ = loop.Close() })
		require.NoError(t, err)
		return loop.Name()
	}
}

func needFilesystem(t *testing.T, fsType string) {
	if known, _ := os.ReadFile("/proc/filesystems"); !strings.Contains(string(known), "\t"+fsType+"\n") {
		sandbox.Missing(t, fsType+" in the kernel")
	}
}

// On btrfs, stat and the mount table give different devices.
func TestDiskIsHealthyAndHasItsSize(t *testing.T) {
	forEachDisk(t, "", func(t *testing.T, b *diskBed) {
		b.allIsWell()
		stats, err := csi.NewNodeClient(b.driver.Dial()).NodeGetVolumeStats(t.Context(),
			&csi.NodeGetVolumeStatsRequest{VolumeId: b.volume.Handle, VolumePath: b.web.Pod.Target(b.volume)})
		require.NoError(t, err)
		require.NotEmpty(t, stats.GetUsage())
		assert.InEpsilon(t, diskSize, stats.GetUsage()[0].GetTotal(), 0.3)
		assert.Empty(t, node.All[event.VolumeUnknown](b.monitor))
	})
}

func TestDiskThatFailsIsReported(t *testing.T) {
	forEachDisk(t, "", func(t *testing.T, b *diskBed) {
		require.NoError(t, b.medium.Kill())
		// A filesystem learns of it when it writes its metadata. Then btrfs turns read-only, and xfs shuts down.
		require.Error(t, b.opener.insert())
		_ = exec.Command("sync", "-f", b.volume.StagingPath).Run() // It fails, or finds that done.
		b.awaitReason(b.volume, event.ReadOnly, event.IOError)
		b.awaitSkipped(b.volume, event.BlockBacked)
		b.agree()
	})
}

func TestDiskThatStallsIsFoundByTheProbeFile(t *testing.T) {
	forEachDisk(t, withProbeFile, func(t *testing.T, b *diskBed) {
		require.NoError(t, b.medium.Set(filesystem.Faults{Hang: true}))
		t.Cleanup(func() { _ = b.medium.Set(filesystem.Faults{}) })
		b.awaitReason(b.volume, event.ProbeFileFailed)
		b.agree()
		require.NoError(t, b.medium.Set(filesystem.Faults{}))
		b.allIsWell()
	})
}

func TestDiskWhoseSubPathIsDeletedIsReported(t *testing.T) {
	forEachDisk(t, "", func(t *testing.T, b *diskBed) {
		pod := b.NewPod(b.volume)
		c := pod.Start(node.Mount{Volume: b.volume, Path: "/data", SubPath: "dir"})
		b.admit(oracle.Use{Volume: b.volume, Pod: pod, Container: c, Try: func() error { return c.Write("/data/file", "text") }})
		b.agree()
		require.NoError(t, os.RemoveAll(b.volume.StagingPath+"/dir"))
		b.awaitReason(b.volume, event.StaleBind)
		b.awaitSkipped(b.volume, event.BlockBacked)
		b.agree()
	})
}
