package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// These tests tell most on the older kernels of "make test-kernels".

// A driver that serves its mounts itself has no descriptor of /dev/fuse to be found by until its first
// mount, which may come days after its start. Not parallel: any other close would give the same hint.
func TestFUSEDeviceOfAContainerIsWatchedBeforeItIsOpened(t *testing.T) {
	sandbox.NeedRoot(t)
	container := exec.Command(sandbox.NeedProgram(t, "unshare"), "--mount", "sh", "-c",
		"mount -t tmpfs none /dev && mknod /dev/fuse c 10 229 && echo ready && read -r _")
	input, err := container.StdinPipe()
	require.NoError(t, err)
	output, err := container.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, container.Start())
	t.Cleanup(func() { _ = input.Close(); _ = container.Wait() })
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)

	var started, closed atomic.Bool
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		watcher.Run(t.Context(), watcher.Options{Mounts: true, PollInterval: time.Hour}, func(h watcher.Hint) {
			started.CompareAndSwap(false, h.Kind == watcher.Poll)
			closed.CompareAndSwap(false, h.Kind == watcher.FUSEClosed)
		})
	})
	node.Eventually(t, "the watches are set", started.Load)

	device, err := os.OpenFile(fmt.Sprintf("/proc/%d/root/dev/fuse", container.Process.Pid), os.O_RDWR, 0)
	require.NoError(t, err)
	require.NoError(t, device.Close())
	node.Eventually(t, "a hint of the close", closed.Load)
}

func TestBusyReadersLoseAtMostTheCallInFlight(t *testing.T) {
	b := newHoldingBed(t, driver.Config{})
	v, pod, c := b.app()
	v.Seed("blocks", string(app.Pattern("blocks", 4)))
	progress := busyReaders(t, v, c, "/data", app.Ways()...)
	const deaths = 2 // the second is of the daemon that the first connection is answered from
	for range deaths {
		progress()
		b.awaitHold(v, volume.Held)
		assert.Equal(t, []string{pod.UID}, b.killAndRecover(v).Pods)
	}
	for way, count := range progress() {
		assert.Zero(t, count.Wrong, way)
		assert.LessOrEqual(t, count.Failed, deaths*node.ErrorsPerHeldDeath(t), "%s: %s", way, count.FirstError)
	}
	assert.Empty(t, node.All[event.VolumeNotHeld](b.monitor))
}
