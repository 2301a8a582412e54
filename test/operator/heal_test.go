package operator

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestHealShowsItsStepsAndThenTakesThemWithoutTheFlag(t *testing.T) {
	b := newBed(t)
	b.StartMonitor() // older, sees the volume too, and knows no request
	m := b.proxy()
	v, pod, c := b.app("")
	b.awaitVolume(v, healthy)
	assert.Contains(t, b.exits(0, "heal", v.Handle).out, "not unhealthy")
	assert.Contains(t, b.exits(1, "heal", "absent").err, "csi-medic status")
	v.KillDaemon()
	node.Await[event.RepairSkipped](m, v.Match)

	mounts, calls := b.Mounts(), len(b.driver.Calls(driver.Stage, driver.Publish))
	plan := b.exits(0, "heal", v.Handle, "--dry-run").out
	assert.Regexp(t, `1\. detach `+v.StagingPath+`.*\n  2\. detach `+pod.Target(v)+`.*\n  3\. replace /data in the container`, plan)
	assert.Equal(t, mounts, b.Mounts())
	assert.Len(t, b.driver.Calls(driver.Stage, driver.Publish), calls)
	assert.False(t, works(c))

	b.exits(0, "pause")
	assert.Contains(t, b.exits(1, "heal", v.Handle).err, "Paused")
	assert.False(t, works(c))
	b.exits(0, "resume")

	assert.Contains(t, b.exits(0, "heal", v.Name).out, "works again")
	assert.True(t, works(c))
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](m, v.Match).Action)
}

func TestHealAsksWhichDriverIsMeant(t *testing.T) {
	b := newBed(t)
	for _, d := range []*node.Driver{b.driver, b.StartDriver(driver.Config{Name: "other.example"})} {
		b.NewPod(d.NewVolume(node.VolumeSpec{Handle: "same"}))
	}
	b.StartMonitor()
	node.Eventually(t, "both volumes", func() bool { return len(b.status().Monitors[0].Volumes) == 2 })
	assert.Contains(t, b.exits(1, "heal", "same").err, `--driver other.example "same"`)
	b.exits(0, "heal", "same", "--driver=other.example")
}

func TestPauseHoldsForEveryMonitorAndAcrossARestart(t *testing.T) {
	b := newBed(t)
	m, other := b.proxy("--heal=*"), b.StartMonitor("--http-endpoint=127.0.0.1:0")
	v, _, c := b.app("")
	b.awaitVolume(v, healthy)

	b.exits(0, "pause")
	assert.True(t, node.Await[event.PauseChanged](m).Paused)
	assert.True(t, node.Await[event.PauseChanged](other).Paused)
	assert.Contains(t, b.exits(0, "status").out, "PAUSED")
	awaitMetrics(t, other, `csi_medic_paused{node="node"} 1`)
	v.KillDaemon()
	assert.Equal(t, event.Paused, node.Await[event.RepairSkipped](m, v.Match).Cause)

	m.Kill()
	m = b.proxy("--heal=*", "--poll-interval=1h")
	assert.Equal(t, event.Paused, node.Await[event.RepairSkipped](m, v.Match).Cause)
	assert.False(t, works(c))

	b.exits(0, "resume")
	node.Await[event.VolumeRecovered](m, v.Match)
	assert.True(t, works(c))
	assert.False(t, node.Await[event.PauseChanged](other).Paused)
	awaitMetrics(t, other, `csi_medic_paused{node="node"} 0`)
}

func TestPauseAndResumeSayWhatTheyDidNotDo(t *testing.T) {
	b := newBed(t)
	b.exits(1, "pause", "--state-dir="+filepath.Join(b.Dir, "mistyped"))
	assert.Contains(t, b.exits(0, "pause").err, "no monitor is running")
	config := filepath.Join(b.HostPath(), "config.yaml")
	require.NoError(t, os.WriteFile(config, []byte("paused: true\n"), 0o600))
	b.StartMonitor("--config=" + config)
	assert.Contains(t, b.exits(0, "resume").err, "stays paused")
}
