package helm

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// test/operator runs its queries.
func TestDashboardIsOptInAndArrivesWhole(t *testing.T) {
	assert.NotContains(t, render(t), "grafana")
	maps := objects[corev1.ConfigMap](t, render(t, "--set=dashboard.enabled=true,dashboard.namespace=monitoring"), "ConfigMap")
	i := slices.IndexFunc(maps, func(m corev1.ConfigMap) bool { return m.Labels["grafana_dashboard"] == "1" })
	require.GreaterOrEqual(t, i, 0)
	want, err := os.ReadFile("csi-medic/files/dashboard.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(want), maps[i].Data["csi-medic.json"])
	assert.Equal(t, "monitoring", maps[i].Namespace)
}
