package operator

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/deploy/subprocess"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (b *bed) ownDirs() []string {
	return []string{"--kubelet-dir=" + b.KubeletDir, "--state-dir=" + b.StateDir, "--provider-dir=" + b.ProviderDir}
}

// newParentBed is a bed whose driver runs the monitor.
func newParentBed(t *testing.T) *bed {
	t.Parallel()
	b := &bed{Node: node.New(t), t: t}
	dir := b.HostPath()
	command := append([]string{node.MonitorBinary(t)}, b.ownDirs()...)
	command = append(command, "--heal=*", "--csi-address="+filepath.Join(dir, "csi.sock"), "--csi-listen="+filepath.Join(dir, "proxy.sock"))
	b.driver = b.StartDriver(driver.Config{Dir: dir, Monitor: strings.Join(command, " ")})
	b.driver.UseProxy()
	t.Cleanup(func() { // a driver that is killed would leave its monitor to outlive the node
		b.driver.Signal(unix.SIGTERM)
		b.driver.Wait()
	})
	return b
}

// awaitHanded waits until the driver has been handed so many events of e's type.
func (b *bed) awaitHanded(count int, e event.Event) {
	b.t.Helper()
	node.Eventually(b.t, fmt.Sprintf("%d of %T", count, e), func() bool {
		text, _ := os.ReadFile(b.driver.EventsFile())
		return strings.Count(string(text), fmt.Sprintf("%T\n", e)) == count
	})
}

func stat(pid int) (state string, parent int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(text), ") ")
	_, _ = fmt.Sscan(rest, &state, &parent)
	return state, parent
}

func ended(pid int) bool {
	state, _ := stat(pid)
	return state == "" || state == "Z"
}

func TestDriverRunsTheMonitorAndStartsItAgain(t *testing.T) {
	b := newParentBed(t)
	v, _, c := b.app("") // through the proxy, with no wait
	b.awaitVolume(v, healthy)
	first := b.status().Monitors[0].PID
	_, parent := stat(first)
	require.Equal(t, b.driver.PID(), parent)

	require.NoError(t, unix.Kill(first, unix.SIGKILL))
	b.awaitHanded(2, event.MonitorStarted{})
	v.KillDaemon()
	b.awaitHanded(1, event.VolumeRecovered{})
	assert.True(t, works(c))

	second := b.status().Monitors[0].PID
	b.driver.Signal(unix.SIGTERM)
	assert.Zero(t, b.driver.Wait())
	assert.True(t, ended(second))
	assert.Empty(t, b.sockets(), "it was stopped, not killed")
}

func TestMonitorEndsWithAKilledDriverAndTheNextRepairsItsVolumes(t *testing.T) {
	b := newParentBed(t)
	v, _, c := b.app("")
	b.awaitVolume(v, healthy)
	monitor := b.status().Monitors[0].PID
	b.driver.Kill()
	node.Eventually(t, "the monitor to end", func() bool { return ended(monitor) })
	require.False(t, works(c))
	b.driver.Restart()
	node.Eventually(t, "the container to work", func() bool { return works(c) })
}

func TestSubprocessExitsZeroWhenItsInputCloses(t *testing.T) {
	m := newBed(t).StartMonitor("--subprocess")
	require.NoError(t, m.Stdin.Close())
	assert.Zero(t, m.Wait())
}

func TestStartSaysWhyTheMonitorCannotRun(t *testing.T) {
	b := newBed(t)
	for arg, want := range map[string]string{"--no-such-flag": "unknown flag", "--kubelet-dir=" + b.HostPath(): "not kubelet's directory"} {
		_, err := subprocess.Start(t.Context(), subprocess.Options{Path: node.MonitorBinary(t), Args: append(b.ownDirs(), arg), Log: io.Discard})
		assert.ErrorContains(t, err, want)
	}
	_, err := subprocess.Start(t.Context(), subprocess.Options{Path: filepath.Join(b.Dir, "absent")})
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestMonitorThatDoesNotStopIsKilled(t *testing.T) {
	b := newBed(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	m, err := subprocess.Start(ctx, subprocess.Options{Path: node.MonitorBinary(t), Args: b.ownDirs(), Log: io.Discard, StopTimeout: time.Millisecond})
	require.NoError(t, err)
	pid := b.status().Monitors[0].PID
	require.NoError(t, unix.Kill(pid, unix.SIGSTOP))
	stop()
	m.Wait()
	node.Eventually(t, "the monitor to end", func() bool { return ended(pid) })
}
