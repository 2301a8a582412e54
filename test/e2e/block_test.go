package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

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
