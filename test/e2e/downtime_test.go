package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// pausedOutage returns a volume whose outage is open, and a function that lets it be repaired.
func pausedOutage(t *testing.T) (b *bed, v *node.Volume, resume func()) {
	b = newBed(t, driver.Config{})
	v, _, _ = b.app()
	resume = b.pause()
	v.KillDaemon()
	node.Await[event.VolumeUnhealthy](b.monitor)
	return b, v, resume
}

func (b *bed) awaitStoredOutage() {
	node.Eventually(b.t, "the outage is stored", func() bool { return len(b.stateFiles("outages")) == 1 })
}

func TestOutageKeepsItsStartAcrossARestart(t *testing.T) {
	for name, stop := range map[string]func(*bed){
		"SIGTERM": func(b *bed) { b.monitor.Stop() },
		"SIGKILL": func(b *bed) { b.awaitStoredOutage(); b.monitor.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			b, v, resume := pausedOutage(t)
			opened := time.Now()
			stop(b)
			b.start()
			node.Await[event.VolumeUnhealthy](b.monitor)
			assert.True(t, b.status(v).Since.Before(opened), "status has the first run's start")
			atLeast := time.Since(opened).Truncate(time.Millisecond)
			resume()
			assert.GreaterOrEqual(t, time.Duration(node.Await[event.VolumeRecovered](b.monitor).Downtime), atLeast)
			node.Eventually(t, "the outage's file is gone", func() bool { return len(b.stateFiles("outages")) == 0 })
		})
	}
}

func TestOutageThatEndedUnobservedLendsItsStartToNoOther(t *testing.T) {
	b, v, _ := pausedOutage(t)
	b.monitor.Stop()
	require.Len(t, b.stateFiles("outages"), 1)
	stored := b.stateFiles("outages")[0]
	text, err := os.ReadFile(stored)
	require.NoError(t, err)
	require.NoError(t, b.Command("resume").Run())
	b.start()
	node.Await[event.VolumeRecovered](b.monitor)
	b.monitor.Stop()
	require.NoError(t, os.WriteFile(stored, text, 0o600)) // as if the volume had come back by itself

	b.start()
	node.Eventually(t, "the old outage is forgotten", func() bool { return len(b.stateFiles("outages")) == 0 })
	b.pause()
	second := time.Now()
	v.KillDaemon()
	node.Await[event.VolumeUnhealthy](b.monitor)
	assert.True(t, b.status(v).Since.After(second))
}

func TestDamagedStartOfAnOutageStopsNoRepair(t *testing.T) {
	b, _, resume := pausedOutage(t)
	b.monitor.Stop()
	stored := b.stateFiles("outages")[0]
	require.NoError(t, os.WriteFile(stored, []byte("{"), 0o600))
	b.start()
	assert.Equal(t, stored, node.AwaitCount[event.StateFailed](b.monitor, 1)[0].Path)
	resume()
	node.Await[event.VolumeRecovered](b.monitor)
	assert.FileExists(t, stored)
}
