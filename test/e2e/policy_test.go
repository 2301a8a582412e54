package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestSelfMendingDriverKeepsItsMounts(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	b.restart(b.configure("drivers: {" + driver.DefaultName + ": {repair: containers}}"))
	v := b.volume()
	pod := b.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"},
		node.Mount{Volume: v, Path: "/h2c", Options: container.Options{Propagation: container.HostToContainer}})
	for round := range 2 {
		v.KillDaemon()
		node.Await[event.RepairSkipped](b.monitor, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.LeftToDriver }))
		v.Mend()
		theirs := b.Mounts().At(pod.Target(v))
		assert.Equal(t, event.ActionContainers, node.Await[event.VolumeRecovered](b.monitor).Action)
		reads(t, c, "/data/file", "root")
		reads(t, c, "/sub/file", "sub")
		reads(t, c, "/h2c/file", "root")
		assert.Len(t, theirs, round+2)
		assert.Equal(t, theirs, b.Mounts().At(pod.Target(v)))
		assert.Len(t, c.Mounts().At("/data"), 1)
	}
	assert.Equal(t, []driver.Method{driver.Publish}, b.nodeCalls())
}

func TestPauseTakesEffectWithoutARestart(t *testing.T) {
	b := newBed(t, driver.Config{})
	b.restart(b.configure("paused: false"))
	v, _, c := b.app()
	b.configure("paused: true")
	assert.True(t, node.Await[event.ConfigReloaded](b.monitor).Paused)
	v.KillDaemon()
	b.skipped(v, event.Paused)

	b.configure("pasued: false")
	assert.Contains(t, node.Await[event.ConfigRejected](b.monitor).Error, "pasued")
	assert.Equal(t, 2, b.mountCalls())

	b.configure("paused: false")
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

// anywhere is a failover rule that leaves only the rule under test in the way of a repair.
func anywhere(allowPendingWrites bool) string {
	return fmt.Sprintf("failover: [{driver: %s, volumes: '*', allowPendingWrites: %t, alternatives: [{volumeContext: {server: b}}]}]",
		driver.DefaultName, allowPendingWrites)
}

func TestSlowVolumeIsReportedAndNotRepaired(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=5s")
	b.restart(b.configure(anywhere(true)))
	v, _, _ := b.app()
	v.SetFaults(filesystem.Faults{Delay: 1500 * time.Millisecond, Only: []filesystem.Op{filesystem.Statfs}})
	assert.Equal(t, event.Slow, b.skipped(v, event.NotRepairable).Reason)
	v.SetFaults(filesystem.Faults{})
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.Equal(t, 2, b.mountCalls())
}

func TestHangWithinTheGraceIsLeftAlone(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1h")
	b.restart(b.configure(anywhere(true)))
	v, _, _ := b.app()
	before := b.Mounts()
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, event.Unresponsive, node.Await[event.VolumeUnhealthy](b.monitor, v.Match).Reason)
	b.awaitTicks(5)
	require.Equal(t, before, b.Mounts())
	v.SetFaults(filesystem.Faults{})
	assert.Equal(t, event.ActionNone, node.Await[event.VolumeRecovered](b.monitor, v.Match).Action)
}

func TestHungDaemonIsNotReplacedUntilItEnds(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s", "--stall-after=100ms")
	v, _, c := b.app()
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, event.DaemonHung, node.Await[event.RecoveryStalled](b.monitor).Cause)
	assert.Equal(t, 2, b.mountCalls())
	v.KillDaemon()
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

func TestWritersHoldOffTheReplacementOfAHungMount(t *testing.T) {
	for name, hold := range map[string]func(*node.Container, string) error{
		"descriptor": func(c *node.Container, path string) error { return c.OpenWritable(path) },
		"mapping":    func(c *node.Container, path string) error { return c.Map(path) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
			b.restart(b.configure(anywhere(false)))
			v, pod, writer := b.app()
			reader := pod.Start(node.Mount{Volume: v, Path: "/data"})
			require.NoError(t, reader.Open("/data/dir/file"))
			require.NoError(t, hold(writer, "/data/file"))
			v.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
			assert.Contains(t, b.skipped(v, event.PendingWrites).Detail, fmt.Sprint("process ", writer.PID()))
			assert.Equal(t, 2, b.mountCalls())

			require.NoError(t, writer.Close("/data/file"))
			assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
		})
	}
}

func TestDetachDoesNotAbortTheOldMount(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
	b.restart(b.configure(anywhere(true)))
	v, _, c := b.app()
	require.NoError(t, c.OpenWritable("/data/log"))
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Equal(t, 1, node.Await[event.VolumeFailedOver](b.monitor).Alternative)
	assert.Equal(t, 1, node.Await[event.VolumeRecovered](b.monitor).OpenFiles)
	reads(t, c, "/data/file", "root")

	v.SetFaults(filesystem.Faults{})
	require.NoError(t, c.WriteHeld("/data/log", "late"))
	reads(t, c, "/data/log", "late")
}

func TestServerErrorsAreClassified(t *testing.T) {
	for _, tc := range []struct {
		name   string
		errno  unix.Errno
		reason event.Reason
	}{
		{"SMB server down", unix.EHOSTDOWN, event.Unreachable},
		{"SMB or soft NFS timeout", unix.ETIMEDOUT, event.Unreachable},
		{"SMB share recreated", unix.ESTALE, event.Stale},
		{"SMB ticket expired", unix.EKEYEXPIRED, event.AccessDenied},
		{"CephFS client evicted", unix.EACCES, event.AccessDenied},
		{"CephFS client blocklisted", unix.ESHUTDOWN, event.Disconnected},
		{"CephFS forced unmount", unix.EIO, event.IOError},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms")
			v, pod, c := b.app()
			b.awaitKnown(v, pod)
			v.SetFaults(filesystem.Faults{Errno: tc.errno})
			assert.Equal(t, tc.reason, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
			if tc.reason == event.AccessDenied {
				b.skipped(v, event.NotRepairable)
				v.SetFaults(filesystem.Faults{})
			}
			recovered := node.Await[event.VolumeRecovered](b.monitor)
			assert.Equal(t, tc.reason == event.AccessDenied, recovered.Action == event.ActionNone)
			reads(t, c, "/data/file", "root")
		})
	}
}

func TestMountThatAlwaysRefusedUsRaisesNoAlarm(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, _, _ := b.app()
	b.monitor.Stop()
	v.SetFaults(filesystem.Faults{Errno: unix.EACCES})
	b.start()
	b.awaitTicks(3)
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor))
}

// loopDevice returns a block device that holds a new ext4.
func loopDevice(t *testing.T, dir string) string {
	sandbox.NeedRoot(t)
	image := dir + "/image"
	output, err := exec.Command(sandbox.NeedProgram(t, "mkfs.ext4"), "-q", "-e", "remount-ro", image, "8M").CombinedOutput()
	require.NoError(t, err, "%s", output)
	backing, err := os.OpenFile(image, os.O_RDWR, 0)
	require.NoError(t, err)
	defer backing.Close()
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
		t.Cleanup(func() { _ = loop.Close() })
		// The kernel frees the device at its last close.
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if !errors.Is(err, unix.EBUSY) {
			require.NoError(t, err)
			return loop.Name()
		}
	}
}

func TestBlockBackedVolumeIsReportedAndNeverRepaired(t *testing.T) {
	for reason, spoil := range map[event.Reason]func(device, path string) error{
		event.ReadOnly: func(device, _ string) error {
			return os.WriteFile("/sys/fs/ext4/"+filepath.Base(device)+"/trigger_fs_error", []byte("test"), 0)
		},
		event.IOError: func(_, path string) error {
			const shutdown, withoutFlush = 0x8004587D, 2 // EXT4_IOC_SHUTDOWN
			root, err := os.Open(path)
			if err != nil {
				return err
			}
			defer root.Close()
			return unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutFlush)
		},
		event.NotMounted: func(_, path string) error { return unix.Unmount(path, unix.MNT_DETACH) },
	} {
		t.Run(string(reason), func(t *testing.T) {
			b := newBed(t, driver.Config{Mode: driver.Block}, "--poll-interval=20ms")
			device := loopDevice(t, b.Dir)
			v := b.driver.NewVolume(node.VolumeSpec{FSType: "ext4", Context: map[string]string{driver.KeyDevice: device}})
			pod := b.NewPod(v)
			b.awaitKnown(v, pod)
			require.NoError(t, spoil(device, pod.Target(v)))
			assert.Equal(t, reason, node.Await[event.VolumeUnhealthy](b.monitor).Reason)
			assert.Equal(t, event.BlockBacked, node.Await[event.RepairSkipped](b.monitor).Cause)
			assert.Equal(t, 2, b.mountCalls())
			pod.Delete()
		})
	}
}

func TestPodWhoseTeardownHasBegunIsNotRepaired(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, staying, _ := b.app()
	leaving := b.NewPod(v)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Unpublish, Times: 1})
	require.Error(t, leaving.TryDelete())
	dead := b.Mounts().At(leaving.Target(v))
	assert.Equal(t, []string{staying.UID}, b.killAndRecover(v).Pods)
	assert.Equal(t, dead, b.Mounts().At(leaving.Target(v)))
	leaving.Delete()
}

func TestMonitorNeverListsOrWritesInAVolume(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volume()
	pod := b.NewPod(v)
	pod.Start(node.Mount{Volume: v, Path: "/data", SubPath: "dir"})
	b.driver.Inject(driver.Fault{Kind: driver.FromMemory})
	b.killAndRecover(v)
	b.awaitProbes(v, 3)
	ops := v.Stats().Ops
	assert.Zero(t, ops[filesystem.List])
	assert.Zero(t, ops[filesystem.Read])
	assert.Zero(t, ops[filesystem.Mutate])
}

func TestSecretsReachNoLogAndOnlyPrivateFiles(t *testing.T) {
	b := newBed(t, driver.Config{}, "-v=10")
	secrets := []string{"stage-\"secret\"", "publish-secret", "token-of-the-service-account"}
	v := b.volumeOf(node.VolumeSpec{StageSecrets: map[string]string{"k": secrets[0]}, PublishSecrets: map[string]string{"k": secrets[1]}})
	b.NewPod().Publish(v, node.Claim{Context: map[string]string{"csi.storage.k8s.io/serviceAccount.tokens": `{"":{"token":"` + secrets[2] + `"}}`}})
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, Times: 1, EchoSecrets: true},
		driver.Fault{Kind: driver.Fail, Method: driver.Publish, Times: 1, EchoSecrets: true})
	b.killAndRecover(v)
	for _, failure := range node.AwaitCount[event.RemountFailed](b.monitor, 2) {
		assert.Contains(t, failure.Error, "[redacted]")
	}
	for _, part := range []string{"stage-", secrets[1], secrets[2]} {
		assert.NotContains(t, b.monitor.Log(), part)
	}
	file, err := os.Stat(b.stateFiles("requests")[0])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), file.Mode())
}

func TestSecretsStayOffADisk(t *testing.T) {
	b := newBed(t, driver.Config{})
	// Any filesystem but tmpfs will do for a disk.
	disk := b.StartDriver(driver.Config{Name: "disk.example", Mode: driver.Direct}).NewVolume(node.VolumeSpec{})
	b.StateDir = b.NewPod(disk).Target(disk)
	b.restart()
	secret, plain := b.volumeOf(node.VolumeSpec{StageSecrets: map[string]string{"k": "hunter2"}}), b.volume()
	b.NewPod(secret, plain)
	node.Await[event.SecretsNotStored](b.monitor)
	b.killAndRecover(secret)

	b.restart()
	b.killAndRecover(plain)
	secret.KillDaemon()
	assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, secret.Match).Detail, "not on tmpfs")
}
