package operator

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func (b *bed) sockets() []string {
	paths, err := filepath.Glob(filepath.Join(b.StateDir, "monitor-*.sock"))
	require.NoError(b.t, err)
	return paths
}

func TestStatusShowsProvidersVolumesAndAFailingRepair(t *testing.T) {
	b := newBed(t)
	vault, err := provider.Start(filepath.Join(b.ProviderDir, "vault.sock"))
	require.NoError(t, err)
	defer vault.Kill()
	m := b.proxy("--heal=*")
	well, _, _ := b.app("a-well")
	v, pod, _ := b.app("b-broken")
	b.awaitVolume(well, healthy)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Message: "no credentials", Code: codes.Unauthenticated})
	v.KillDaemon()
	opened := node.Await[event.VolumeUnhealthy](m, v.Match)

	got := b.awaitVolume(v, func(s report.VolumeStatus) bool { return s.Attempts > 0 && !s.NextRetry.IsZero() })
	assert.Equal(t, opened.Outage, got.Outage)
	assert.Equal(t, []string{pod.UID}, got.Pods)
	assert.False(t, got.Since.IsZero())

	table := b.exits(0, "status").out
	assert.Regexp(t, `(?m)^vault +Up +\d+s +`+vault.Path()+`$`, table)
	assert.Regexp(t, `NOTE\nb-broken +\S+ +Unhealthy +\w+ +\d+s +`+pod.UID+` +[1-9]\d* +in \d+s +AttemptsFail: .*no credentials.*\na-well +\S+ +Healthy`, table)
	assert.Regexp(t, `(?m)^\d+s +VolumeUnhealthy +b-broken +Volume is unhealthy reason=Disconnected`, table)
}

func TestStatusOutlivesKilledAndStuckMonitors(t *testing.T) {
	b := newBed(t)
	assert.Contains(t, b.exits(1, "status").err, "csi-medic check")
	killed, stuck, well := b.StartMonitor(), b.StartMonitor(), b.StartMonitor()
	require.Len(t, b.status().Monitors, 3)

	killed.Kill()
	stuck.Signal(unix.SIGSTOP)
	node.Eventually(t, "a monitor not to answer", func() bool {
		s := b.status()
		return len(s.Monitors) == 1 && s.Monitors[0].PID == well.PID() && len(s.Unresponsive) == 1
	})

	stuck.Signal(unix.SIGCONT)
	next := b.StartMonitor()
	assert.Len(t, b.sockets(), 3, "the dead socket is swept, and no other")
	for _, m := range []*node.Monitor{stuck, well, next} {
		m.Stop()
	}
	assert.Empty(t, b.sockets())
}

func TestSocketIsPrivateAndComesBackInADirectoryOfAnyLength(t *testing.T) {
	b := newBed(t)
	b.StateDir = filepath.Join(b.StateDir, strings.Repeat("long", 40))
	b.StartMonitor()
	require.Len(t, b.sockets(), 1)
	file, err := os.Stat(b.sockets()[0])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), file.Mode().Perm())

	require.NoError(t, os.Remove(b.sockets()[0]))
	node.Eventually(t, "a new socket", func() bool { return len(b.sockets()) == 1 })
	assert.Len(t, b.status().Monitors, 1)
}

func TestFullStateDirectoryCostsOnlyTheSocket(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("")
	require.NoError(t, unix.Mount("full", b.StateDir, "tmpfs", 0, "nr_inodes=1,mode=700"))
	m := b.StartMonitor()
	node.AwaitCount[event.StateFailed](m, 1)
	v.KillDaemon()
	node.Await[event.VolumeUnhealthy](m, v.Match)
	assert.Contains(t, b.exits(1, "doctor").out, "is full")
	assert.Contains(t, b.exits(1, "pause").err, "no space left")

	require.NoError(t, unix.Mount("", b.StateDir, "", unix.MS_REMOUNT, "nr_inodes=100"))
	node.Eventually(t, "the socket", func() bool { return len(b.sockets()) == 1 })
	assert.Len(t, b.status().Monitors[0].Volumes, 1)
}

func TestUsersTextIsHarmlessOnATerminalAndInTheLog(t *testing.T) {
	b := newBed(t)
	m := b.proxy("--heal=*")
	v, _, _ := b.app(hostile)
	b.awaitVolume(v, healthy)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Message: hostile})
	v.KillDaemon()
	assert.Equal(t, hostile, node.Await[event.RemountFailed](m).Handle)

	for _, r := range []result{
		b.exits(0, "status"), b.exits(0, "status", "-o", "json"), b.exits(1, "check"),
		b.exits(1, "heal", hostile), b.exits(0, "heal", hostile, "--dry-run"), b.exits(1, "heal", hostile+"x"), {out: m.Log()},
	} {
		text := r.out + r.err
		assert.Contains(t, text, "[2J")
		assert.NotContains(t, text, "\nOK: forged")
		assert.Equal(t, -1, strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", text)
	}
}

func TestOutageFoundAtTheStartIsLoggedAfterMonitorStarted(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("")
	v.KillDaemon()
	m := b.StartMonitor()
	node.Await[event.MonitorStarted](m)
	node.Await[event.VolumeUnhealthy](m, v.Match)
}
