package operator

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestCheckReportsAndChangesNothing(t *testing.T) {
	b := newBed(t)
	assert.Equal(t, "OK: 0 of 0 CSI volumes unhealthy\n", b.exits(0, "check").out)
	b.app("well")
	v, _, c := b.app(strings.Repeat("é", 100))
	assert.Contains(t, b.exits(0, "check").out, "OK: 0 of 2")

	v.KillDaemon()
	mounts, calls := b.Mounts(), len(b.driver.Calls())
	headline, table, _ := strings.Cut(b.exits(1, "check").out, "\n")
	assert.Regexp(t, `^UNHEALTHY: 1 of 2 CSI volumes; Disconnected: é+\.\.\.$`, headline)
	assert.LessOrEqual(t, len(headline), 80)
	assert.Regexp(t, `well +`+driver.DefaultName+` +Healthy`, table)
	assert.Equal(t, mounts, b.Mounts())
	assert.Len(t, b.driver.Calls(), calls)
	assert.False(t, works(c))
	state, err := os.ReadDir(b.StateDir)
	require.NoError(t, err)
	assert.Empty(t, state)
}

func TestCheckEndsWhileItsProbeIsStuck(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("")
	v.SetFaults(filesystem.Faults{Hang: true})
	assert.Contains(t, b.exits(1, "check", "--probe-timeout=1s").out, "Unresponsive")
	v.SetFaults(filesystem.Faults{})
}

func TestCheckExitsTwoWheneverItCannotTell(t *testing.T) {
	b := newBed(t)
	for _, arg := range []string{"--no-such-flag", "--probe-timeout=0", "extra", "--kubelet-dir=" + b.HostPath(), "--kubelet-dir="} {
		r := b.exits(2, "check", arg)
		assert.True(t, strings.HasPrefix(r.out, "UNKNOWN"), r.out)
		assert.NotEmpty(t, r.err)
	}
	v, _, _ := b.app("")
	v.SetFaults(filesystem.Faults{Errno: syscall.EACCES})
	assert.Contains(t, b.exits(2, "check").out, "cannot be probed")
}

// asNobody runs a subcommand without privileges.
func (b *bed) asNobody(subcommand string) result {
	cmd := b.Command(subcommand)
	program, err := os.ReadFile(cmd.Path)
	require.NoError(b.t, err)
	cmd.Path = filepath.Join(b.HostPath(), "csi-medic")
	syscall.ForkLock.RLock() // or a child forked meanwhile would hold the file open for writing
	err = os.WriteFile(cmd.Path, program, 0o755)
	syscall.ForkLock.RUnlock()
	require.NoError(b.t, err)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	return run(b.t, cmd)
}

func TestAnOrdinaryUserIsRefusedAndToldWhy(t *testing.T) {
	sandbox.NeedRoot(t)
	b := newBed(t)
	b.app("")
	b.StartMonitor()
	for _, dir := range []string{os.TempDir(), b.KubeletDir, b.KubeletDir + "/pods", b.StateDir} {
		file, err := os.Stat(dir)
		require.NoError(t, err)
		require.NoError(t, os.Chmod(dir, file.Mode()|0o055))
	}
	for subcommand, code := range map[string]int{"check": 2, "status": 1, "pause": 1, "doctor": 1} {
		r := b.asNobody(subcommand)
		assert.Equal(t, code, r.code, subcommand)
		assert.Contains(t, r.out+r.err, "as root", subcommand)
	}
}

func TestCheckAndStatusSayWhyAVolumeIsUnknown(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("odd")
	v.SetFaults(filesystem.Faults{Errno: syscall.EACCES})
	assert.Regexp(t, `(?m)^odd .* Unknown .*permission denied`, b.exits(2, "check").out)
	b.StartMonitor()
	b.awaitVolume(v, func(s report.VolumeStatus) bool { return strings.Contains(s.Error, "permission denied") })
	assert.Regexp(t, `(?m)^odd .* Unknown .*permission denied`, b.exits(0, "status").out)
}

func TestCheckReadsTheProbeFileOfTheConfiguration(t *testing.T) {
	b := newBed(t)
	v, _, _ := b.app("")
	config := filepath.Join(b.HostPath(), "config.yaml")
	assert.Contains(t, b.exits(2, "check", "--config="+config).err, "reading the configuration")
	require.NoError(t, os.WriteFile(config, []byte("drivers: {"+driver.DefaultName+": {probeFile: file}}"), 0o600))
	b.exits(0, "check", "--config="+config)

	v.SetFaults(filesystem.Faults{Errno: syscall.EIO, Only: []filesystem.Op{filesystem.Read}})
	b.exits(0, "check")
	assert.Contains(t, b.exits(1, "check", "--config="+config).out, "ProbeFileFailed")
}
