package oracle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// newUse returns a node whose monitor only reports, and a pod of which the two agree.
func newUse(t *testing.T) (*node.Node, *node.Monitor, Use) {
	t.Parallel()
	n := node.New(t)
	v := n.StartDriver(driver.Config{}).NewVolume(node.VolumeSpec{})
	pod := n.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
	m := n.StartMonitor("--poll-interval=100ms")
	use := Use{Volume: v, Pod: pod, Container: c, Try: func() error { return c.Write("/data/file", "text") }}
	Await(t, n, m, use)
	return n, m, use
}

func TestReportedOutageSatisfiesTheOracleOnlyIfAnApplicationFails(t *testing.T) {
	n, m, use := newUse(t)
	use.Volume.KillDaemon()
	node.Await[event.VolumeUnhealthy](m)
	Await(t, n, m, use)

	use.Try = func() error { return nil }
	node.Eventually(t, "the oracle to object", func() bool {
		err := Check(n, m, use)
		return err != nil && strings.Contains(err.Error(), "false alarm")
	})
}

func TestApplicationThatFailsOrHangsOnAHealthyVolumeIsFound(t *testing.T) {
	n, m, use := newUse(t)
	use.Try = func() error { _, err := use.Container.Read("/data/missing"); return err }
	assert.ErrorContains(t, Check(n, m, use), "false all-clear")

	use.Try = func() error { <-t.Context().Done(); return nil }
	assert.ErrorIs(t, Check(n, m, use), errHangs)
}

func TestPathOnAnotherFilesystemIsFound(t *testing.T) {
	n, m, use := newUse(t)
	m.Stop()
	v, works := use.Volume, []outcome{{Use: use}}
	split := func() error { return oneFilesystem(n.Mounts(), v, report{}, works) }
	require.NoError(t, split())

	subPath := use.Pod.Dir + "/volume-subpaths/" + v.Name + "/" + use.Container.Spec.Name + "/1"
	paths := []string{v.StagingPath, use.Pod.Target(v), subPath}
	for _, path := range paths {
		require.NoError(t, unix.Mount("", path, "", unix.MS_PRIVATE, ""))
	}
	for _, path := range paths {
		require.NoError(t, unix.Mount("other", path, "tmpfs", 0, ""))
		assert.ErrorContains(t, split(), "not on one filesystem", path)
		require.NoError(t, unix.Unmount(path, 0))
	}

	// The host moves as a whole, and leaves the container behind.
	for _, path := range paths {
		require.NoError(t, unix.Mount(n.StateDir, path, "", unix.MS_BIND, ""))
		require.NoError(t, unix.Mount("", path, "", unix.MS_PRIVATE, ""))
	}
	assert.ErrorContains(t, split(), "/data of process")
}
