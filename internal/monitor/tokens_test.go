package monitor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestDriverThatAsksForTokensIsRemountedWithoutOneIfConfigured(t *testing.T) {
	b := newMonitorBed(t)
	b.Put("/apis/storage.k8s.io/v1/csidrivers/"+driver.DefaultName, &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{
		AttachRequired: new(false), TokenRequests: []storagev1.TokenRequest{{Audience: "api://AzureADTokenExchange"}},
	}})
	config := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(config, nil, 0o600))
	m := b.start(t, "--config="+config)
	b.Await(t, 2, "GET /api/v1/pods")
	b.volume.KillDaemon()
	skipped := node.Await[event.RepairSkipped](m)
	assert.Equal(t, event.LeftToDriver, skipped.Cause)
	assert.Contains(t, skipped.Detail, "repair: remount")

	require.NoError(t, os.WriteFile(config, []byte("drivers: {"+driver.DefaultName+": {repair: remount}}"), 0o600))
	assert.Equal(t, event.ActionRemount, node.Await[event.VolumeRecovered](m).Action)
	text, err := b.container.Read("/data/file")
	require.NoError(t, err)
	assert.Equal(t, "text", text)
	assert.Empty(t, b.Answered("/token"))
}
