package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func source(want event.Source) node.Match {
	return func(e event.Event) bool {
		degraded, _ := e.(event.WatchDegraded)
		restored, _ := e.(event.WatchRestored)
		return degraded.Source == want || restored.Source == want
	}
}

// The kernel answers so when a user's inotify instances are used up. Package
// watcher meets the real limit, in a user namespace of its own.
func TestPollingCarriesOnWithoutInotify(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=50ms")
	v, _, c := b.app()
	b.monitor.Stop()
	const usedUp = unix.SECCOMP_RET_ERRNO | uint32(unix.EMFILE)
	b.launchFiltered(func(t *testing.T) { filter(t, unix.SYS_INOTIFY_INIT1, 0, 0, usedUp, usedUp) })
	for _, each := range []event.Source{event.SourceFUSE, event.SourceDirectory} {
		assert.Contains(t, node.AwaitCount[event.WatchDegraded](b.monitor, 1, source(each))[0].Error, "max_user_instances")
	}
	b.killAndRecover(v)
	reads(t, c, "/data/file", "root")

	p, err := provider.Start(b.ProviderDir + "/vault.sock")
	require.NoError(t, err)
	defer p.Stop()
	node.Await[event.ProviderFound](b.monitor)
	assert.Len(t, node.All[event.WatchDegraded](b.monitor, source(event.SourceFUSE)), 1, "however often it is retried")
}

func TestFullStateDirectoryStopsRepairsAndNothingElse(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=50ms")
	require.NoError(t, unix.Mount("", b.StateDir, "", unix.MS_REMOUNT, "size=16k"))
	require.ErrorIs(t, os.WriteFile(b.StateDir+"/filler", make([]byte, 1<<20), 0o600), unix.ENOSPC)
	v, _, c := b.app() // kubelet's calls still pass
	assert.Contains(t, node.Await[event.StateFailed](b.monitor).Error, "no space left on device")
	before := b.Mounts()

	// Without a journal a crash could leave a mount point unmounted, so nothing is detached.
	v.KillDaemon()
	assert.Contains(t, b.skipped(v, event.StateUnusable).Detail, "no space left on device")
	assert.Equal(t, before, b.Mounts())

	require.NoError(t, os.Remove(b.StateDir+"/filler"))
	node.Await[event.VolumeRecovered](b.monitor)
	reads(t, c, "/data/file", "root")
}

func TestShortageOfDescriptorsIsReportedAndPasses(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v, pod, _ := b.app()
	bystander, other, _ := b.app()
	b.awaitKnown(v, pod)
	b.awaitKnown(bystander, other)
	var plenty unix.Rlimit
	require.NoError(t, unix.Prlimit(b.monitor.PID(), unix.RLIMIT_NOFILE, nil, &plenty))
	// Above the few that one call to poll(2) needs, and below those that are open.
	require.NoError(t, unix.Prlimit(b.monitor.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: plenty.Max}, nil))
	assert.Contains(t, node.AwaitCount[event.WatchDegraded](b.monitor, 1, source(event.SourceMountTable))[0].Error, "too many open files")

	late := pod.Start(node.Mount{Volume: v, Path: "/data"})
	v.KillDaemon()
	node.AwaitCount[event.VolumeUnhealthy](b.monitor, 1, v.Match)
	b.awaitProbes(bystander, 3)

	require.NoError(t, unix.Prlimit(b.monitor.PID(), unix.RLIMIT_NOFILE, &plenty, nil))
	node.AwaitCount[event.WatchRestored](b.monitor, 1, source(event.SourceMountTable))
	eventuallyReads(t, late, "/data/file", "root")
	assert.Empty(t, node.All[event.VolumeUnhealthy](b.monitor, bystander.Match))
}
