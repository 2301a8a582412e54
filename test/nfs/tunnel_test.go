//go:build nfs

package nfs

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// startSandboxProcess makes the pod look like one under gVisor, whose mounts cannot be replaced.
func (b *bed) startSandboxProcess(pod *node.Pod) (stop func()) {
	program := b.Dir + "/runsc"
	require.NoError(b.t, os.WriteFile(program, nil, 0o755))
	require.NoError(b.t, unix.Mount(node.TestbedBinary(b.t), program, "", unix.MS_BIND, ""))
	sentry := exec.Command(program, "app", "-stay")
	require.NoError(b.t, sentry.Start())
	stop = func() { _ = sentry.Process.Kill(); _ = sentry.Wait() }
	b.t.Cleanup(stop)
	pod.Adopt(sentry.Process.Pid)
	return stop
}

// The tunnel ends once its path has been detached, so a container that stayed on it would hang for good.
func TestTunnelIsNotDetachedWhileAContainerCannotBeRepaired(t *testing.T) {
	b := newBed(t)
	second := newServer(t)
	b.start(failover(false, second.ip()), "--call-timeout=10s")
	a := b.app("127.0.0.1", fmt.Sprint("port=", tunnel(t, b.server.address())))
	stop := b.startSandboxProcess(a.pod)
	host, inside := b.Mounts(), a.Mounts()

	b.server.blackhole()
	node.Eventually(t, "a decision", func() bool {
		return len(node.All[event.RepairSkipped](b.monitor, cause(event.LocalTunnel))) > 0 || b.publishes(a) > 1
	})
	require.Equal(t, 1, b.publishes(a))
	assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, cause(event.LocalTunnel)).Detail, a.pod.UID)
	assert.Equal(t, host, b.Mounts())
	assert.Equal(t, inside, a.Mounts())

	stop()
	assert.Equal(t, event.ActionFailover, node.Await[event.VolumeRecovered](b.monitor).Action)
	a.reads(t, "first")
}
