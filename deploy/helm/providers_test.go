package helm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
)

func TestOneValueServesOldSockets(t *testing.T) {
	monitor := monitorOf(t, render(t, "--set=providers.serveOldSockets=true,providers.moved={a,b},extraSocketDirs={/extra}"))
	assert.Subset(t, monitor.Args, []string{"--serve-old-sockets", "--moved-providers=a", "--moved-providers=b"})
	assert.Subset(t, monitor.SecurityContext.Capabilities.Add, []corev1.Capability{"DAC_OVERRIDE", "CHOWN", "FOWNER"})
	assert.Subset(t, monitor.VolumeMounts, []corev1.VolumeMount{
		{Name: "sockets-0", MountPath: "/extra", ReadOnly: true},
		{Name: "sockets-1", MountPath: "/var/run/secrets-store-csi-providers"},
		{Name: "sockets-2", MountPath: "/etc/kubernetes/secrets-store-csi-providers"},
	})
}

func TestWatchingProvidersWritesNothingInTheirDirectories(t *testing.T) {
	monitor := monitorOf(t, render(t, "--set=providers.enabled=true"))
	assert.NotContains(t, monitor.Args, "--serve-old-sockets")
	assert.NotContains(t, monitor.SecurityContext.Capabilities.Add, corev1.Capability("CHOWN"))
	assert.Contains(t, monitor.VolumeMounts, corev1.VolumeMount{Name: "sockets-0", MountPath: "/var/run/secrets-store-csi-providers", ReadOnly: true})
}

func TestMistakesInTheValuesForOldSocketsAreRefused(t *testing.T) {
	for values, hint := range map[string]string{
		"providers.moved={vault}":                                     "needs providers.serveOldSockets",
		"providers.serveOldSockets=true,providers.moved={vault.sock}": "moved",
		"providers.serveOldSockets=true,providers.dirs={/one}":        "both the old and the new",
	} {
		_, err := template(t, "--set", values)
		assert.ErrorContains(t, err, hint, values)
	}
}
