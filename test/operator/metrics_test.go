package operator

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func address(t *testing.T, m *node.Monitor) (address string) {
	node.Eventually(t, "the endpoint's address", func() bool {
		address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(m.Log())
		return address != ""
	})
	return address
}

func get(t *testing.T, m *node.Monitor, path string) (code int, page string) {
	t.Helper()
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address(t, m) + path)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func awaitMetrics(t *testing.T, m *node.Monitor, wanted ...string) (page string) {
	t.Helper()
	node.Eventually(t, strings.Join(wanted, "\n"), func() bool {
		_, page = get(t, m, "/metrics")
		return !slices.ContainsFunc(wanted, func(text string) bool { return !strings.Contains(page, text) })
	})
	return page
}

func TestMetricsFollowAVolumeAndGoWithIt(t *testing.T) {
	promtool := sandbox.NeedProgram(t, "promtool")
	b := newBed(t)
	m := b.proxy("--heal=*", "--http-endpoint=127.0.0.1:0")
	const labels = `driver="` + driver.DefaultName + `",node="node"`
	vault, err := provider.Start(filepath.Join(b.ProviderDir, "vault.sock"))
	require.NoError(t, err)
	defer vault.Kill()
	v, pod, _ := b.app("handle")
	b.app(hostile)
	awaitMetrics(t, m, `csi_medic_volume_condition{condition="Healthy",`+labels+`,reason="",volume="handle"} 1`,
		`csi_medic_repairs_total{`+labels+`,result="succeeded"} 0`, `csi_medic_probe_duration_seconds_count{`+labels,
		`csi_medic_provider_up{node="node",provider="vault"} 1`)

	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage, Times: 2})
	v.KillDaemon()
	vault.Kill()
	page := awaitMetrics(t, m, `csi_medic_outages_total{`+labels+`,reason="Disconnected"} 1`,
		`csi_medic_repairs_total{`+labels+`,result="failed"} 2`, `csi_medic_repairs_total{`+labels+`,result="succeeded"} 1`,
		`csi_medic_recovery_duration_seconds_count{action="remount",`+labels+`} 1`,
		`csi_medic_provider_up{node="node",provider="vault"} 0`, `csi_medic_client_evictions_total{`)
	check := exec.Command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(page)
	assert.Equal(t, result{}, run(t, check))

	pod.Delete()
	node.Eventually(t, "the volume's series to go", func() bool { return !strings.Contains(awaitMetrics(t, m), `"handle"`) })
}

func TestLivenessIgnoresVolumesAndReadinessEndsFirst(t *testing.T) {
	b := newBed(t)
	m := b.proxy("--heal=*", "--http-endpoint=127.0.0.1:0", "--poll-interval=100ms", "--probe-timeout=1s")
	hung, _, _ := b.app("")
	v, _, _ := b.app("")
	b.awaitVolume(hung, healthy)
	hung.SetFaults(filesystem.Faults{Hang: true})
	node.Await[event.VolumeUnhealthy](m, hung.Match)
	awaitMetrics(t, m, `reason="Unresponsive"`, `csi_medic_volume_outage_seconds{`)
	answers := func(path string, want int) bool { code, _ := get(t, m, path); return code == want }
	assert.True(t, answers("/healthz", http.StatusOK))
	assert.True(t, answers("/readyz", http.StatusOK))

	b.driver.Inject(driver.Fault{Kind: driver.Hang, Method: driver.Stage})
	v.KillDaemon()
	b.driver.AwaitHeld()
	m.Signal(syscall.SIGTERM)
	node.Eventually(t, "readiness to end", func() bool { return answers("/readyz", http.StatusServiceUnavailable) })
	assert.True(t, answers("/healthz", http.StatusOK))
	b.driver.Release()
	assert.Zero(t, m.Wait())
}

func TestRejectedConfigurationShowsUntilItIsCorrected(t *testing.T) {
	b := newBed(t)
	config := filepath.Join(b.HostPath(), "config.yaml")
	require.NoError(t, os.WriteFile(config, nil, 0o600))
	m := b.StartMonitor("--http-endpoint=127.0.0.1:0", "--config="+config)
	require.NoError(t, os.WriteFile(config, []byte("pasued: true\n"), 0o600))
	awaitMetrics(t, m, `csi_medic_config_rejected{node="node"} 1`)
	assert.Regexp(t, "Configuration rejected: .*pasued", b.exits(0, "status").out)
	require.NoError(t, os.WriteFile(config, nil, 0o600))
	awaitMetrics(t, m, `csi_medic_config_rejected{node="node"} 0`)

	second := b.LaunchMonitor("--http-endpoint=" + address(t, m))
	assert.Equal(t, 1, second.Wait())
	assert.Contains(t, second.Log(), "--http-endpoint")
}
