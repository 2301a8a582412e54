package operator

import (
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func needsRestart(v report.VolumeStatus) bool {
	return len(v.PodFaults) > 0 && v.PodFaults[0].RestartNeeded
}

// stateFiles returns when each file in the state directory was last written.
func (b *bed) stateFiles() map[string]time.Time {
	files := map[string]time.Time{}
	require.NoError(b.t, filepath.Walk(b.StateDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files[path] = info.ModTime()
		}
		return err
	}))
	return files
}

func TestOpenFileShowsEverywhereUntilItIsClosed(t *testing.T) {
	b := newBed(t)
	flags := []string{"--heal=*", "--reopen-grace=100ms", "--poll-interval=100ms", "--http-endpoint=127.0.0.1:0"}
	m := b.proxy(flags...)
	v, pod, c := b.app("data")
	b.NewPod(v).Start(node.Mount{Volume: v, Path: "/data"}) // which holds nothing
	b.awaitVolume(v, healthy)
	require.NoError(t, c.Open("/data/file"))
	v.KillDaemon()
	opened := node.Await[event.VolumeUnhealthy](m, v.Match)
	node.Await[event.VolumeRecovered](m, v.Match)

	requireShown := func() {
		t.Helper()
		got := b.awaitVolume(v, func(s report.VolumeStatus) bool { return s.Condition == volume.Impaired && needsRestart(s) })
		require.Len(t, got.PodFaults, 1)
		assert.Equal(t, pod.UID, got.PodFaults[0].Pod)
		assert.Equal(t, opened.Outage, got.PodFaults[0].Outage)
		assert.Regexp(t, `(?m)^`+pod.UID+` +data +OpenFiles +\d+s +needed +.*file`, b.exits(0, "status").out)
		awaitMetrics(t, m, `csi_medic_volume_condition{condition="Impaired"`,
			`csi_medic_pods_restart_needed{cause="OpenFiles",driver="`+driver.DefaultName+`",node="node",volume="data"} 1`)
	}
	requireShown()

	m.Stop()
	before := b.stateFiles()
	out := b.exits(1, "check").out
	assert.True(t, strings.HasPrefix(out, "IMPAIRED: 1 of 1 CSI volumes fail a pod; OpenFiles: data\n"), out)
	assert.Regexp(t, `(?m)^`+pod.UID+` +data +OpenFiles +\d+s +needed`, out)
	assert.Equal(t, before, b.stateFiles())
	m = b.proxy(flags...)
	requireShown()

	require.ErrorIs(t, c.Close("/data/file"), syscall.ENOTCONN, "the descriptor is freed all the same")
	assert.Equal(t, []string{pod.UID}, node.Await[event.PodRecovered](m, v.Match).Pods)
	assert.Empty(t, b.awaitVolume(v, healthy).PodFaults)
	assert.NotContains(t, awaitMetrics(t, m), "csi_medic_pods_restart_needed")
	b.exits(0, "check")
}

func TestHealNamesThePodThatItLeavesWithAnOpenFile(t *testing.T) {
	b := newBed(t)
	m := b.proxy("--reopen-grace=1h")
	v, pod, c := b.app("data")
	b.awaitVolume(v, healthy)
	name := strings.ReplaceAll(hostile, "/", "")
	v.Seed(name, "text")
	require.NoError(t, c.Open("/data/"+name))
	v.KillDaemon()
	node.Await[event.RepairSkipped](m, v.Match)

	for _, r := range []result{b.exits(0, "heal", "data"), b.exits(0, "status"), b.exits(1, "check")} {
		assert.Regexp(t, `(?m)^`+pod.UID+` +data +OpenFiles +\d+s +not yet +.*\[2J`, r.out)
		assert.NotContains(t, r.out, "\nOK: forged")
		assert.NotContains(t, r.out, "\x1b")
	}
}
