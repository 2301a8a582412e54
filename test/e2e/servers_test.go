package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestNewPodGetsTheServerInUse(t *testing.T) {
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms", "--probe-timeout=1s", "--hang-grace=1s")
		rule := b.configure(anywhere(true))
		b.restart(rule)
		v, first, _ := b.app()
		b.failOver(v)
		second := b.user(v)
		assert.Equal(t, []string{"", "b", "b"}, b.servers())

		// The new pod alone keeps the volume there, across a restart too.
		b.delete(first)
		b.awaitTicks(1)
		b.restart(rule)
		third := b.user(v)
		b.killAndRecover(v)
		eventuallyReads(t, second.Container, "/data/file", "root")
		eventuallyReads(t, third.Container, "/data/file", "root")
		assert.Equal(t, []string{"", "b", "b", "b", "b", "b"}, b.serversOf(v))
		assert.Empty(t, node.All[event.VolumeSplit](b.monitor))

		b.delete(second.pod)
		b.delete(third.pod)
		b.NewPod(v)
		assert.Empty(t, b.serversOf(v)[6], "with its last pod, the volume has left the alternative")
	})
}

func TestServerThatFailsToMountGetsAGraceBeforeTheVolumeMoves(t *testing.T) {
	original := driver.Fault{Kind: driver.Fail, Context: map[string]string{"server": "a"}, Message: "no such export"}
	start := func(t *testing.T, grace string, fault driver.Fault) (*bed, event.VolumeRecovered) {
		b := newBed(t, driver.Config{Mode: driver.Direct}, "--hang-grace="+grace)
		b.restart(b.configure(anywhere(true)))
		v := b.volumeOf(node.VolumeSpec{Context: original.Context})
		u := b.user(v)
		b.driver.Inject(fault)
		recovered := b.killAndRecover(v)
		reads(t, u.Container, "/data/file", "root")
		return b, recovered
	}
	t.Run("it is back in time", func(t *testing.T) {
		brief := original
		brief.Times = 3
		b, recovered := start(t, "1h", brief)
		assert.Equal(t, event.ActionRemount, recovered.Action)
		assert.Equal(t, []string{"a", "a", "a", "a", "a"}, b.servers())
	})
	t.Run("it is not", func(t *testing.T) {
		b, recovered := start(t, "1s", original)
		assert.Equal(t, event.ActionFailover, recovered.Action)
		servers := b.servers()
		require.Equal(t, "b", servers[len(servers)-1])
	})
}

func TestWrongPasswordMovesNoVolume(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--hang-grace=1ms")
	b.restart(b.configure(anywhere(true)))
	v := b.volumeOf(node.VolumeSpec{PublishSecrets: oldPassword})
	b.user(v)
	b.driver.Inject(refuseOldPassword)
	v.KillDaemon()
	node.Await[event.RemountFailed](b.monitor)
	require.Error(t, b.Command("heal", v.Handle).Run()) // after the grace

	b.driver.Clear()
	require.NoError(t, b.Command("heal", v.Handle).Run())
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.NotContains(t, b.servers(), "b")
}

func TestOnePodsFailuresDoNotUseUpTheServersGrace(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct}, "--hang-grace=1ms")
	b.restart(b.configure(anywhere(true)))
	v := b.volume()
	unlucky, other := b.user(v), b.user(v)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish, Path: unlucky.target()})
	require.NoError(t, unix.Kill(unlucky.daemon.PID, unix.SIGKILL))
	node.AwaitCount[event.RemountFailed](b.monitor, 3)

	resume := b.pause()
	require.NoError(t, unix.Kill(other.daemon.PID, unix.SIGKILL))
	b.awaitAbnormal(v, other.pod, true)
	b.driver.Clear()
	resume()
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](b.monitor).Action)
	assert.NotContains(t, b.servers(), "b")
}
