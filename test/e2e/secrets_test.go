package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestSecretsReachNoLogAndOnlyPrivateFiles(t *testing.T) {
	b := newBed(t, driver.Config{}, "-v=10")
	secrets := []string{"stage-\"secret\"", "publish-secret", "token-of-the-service-account"}
	v := b.volumeOf(node.VolumeSpec{StageSecrets: map[string]string{"k": secrets[0]}, PublishSecrets: map[string]string{"k": secrets[1]}})
	b.NewPod().Publish(v, node.Claim{Context: map[string]string{"csi.storage.k8s.io/serviceAccount.tokens": `{"":{"token":"` + secrets[2] + `"}}`}})
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, Times: 1, EchoSecrets: true},
		driver.Fault{Kind: driver.Fail, Method: driver.Publish, Times: 1, EchoSecrets: true})
	b.killAndRecover(v)
	for _, failure := range node.AwaitCount[event.RemountFailed](b.monitor, 2) {
		assert.Contains(t, failure.Error, "[redacted]")
	}
	for _, part := range []string{"stage-", secrets[1], secrets[2]} {
		assert.NotContains(t, b.monitor.Log(), part)
	}
	file, err := os.Stat(b.stateFiles("requests")[0])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), file.Mode())
}

func TestSecretsStayOffADisk(t *testing.T) {
	b := newBed(t, driver.Config{})
	// Any filesystem but tmpfs will do for a disk.
	disk := b.StartDriver(driver.Config{Name: "disk.example", Mode: driver.Direct}).NewVolume(node.VolumeSpec{})
	b.StateDir = b.NewPod(disk).Target(disk)
	b.restart()
	secret, plain := b.volumeOf(node.VolumeSpec{StageSecrets: map[string]string{"k": "hunter2"}}), b.volume()
	b.NewPod(secret, plain)
	node.Await[event.SecretsNotStored](b.monitor)
	b.killAndRecover(secret)

	b.restart()
	b.killAndRecover(plain)
	secret.KillDaemon()
	assert.Contains(t, node.Await[event.RepairSkipped](b.monitor, secret.Match).Detail, "not on tmpfs")
}
