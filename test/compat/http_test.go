package compat

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/provider"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const withEndpoint = "--http-endpoint=127.0.0.1:0"

func endpointOf(t *testing.T, m *node.Monitor) (address string) {
	node.Eventually(t, "the endpoint's address", func() bool {
		address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(m.Log())
		return address != ""
	})
	return address
}

func request(t *testing.T, network, address, method, path string) (code int, page string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) },
	}}
	req, err := http.NewRequestWithContext(t.Context(), method, "http://localhost"+path, strings.NewReader("{}"))
	require.NoError(t, err)
	response, err := client.Do(req)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

// A released command may meet a newer monitor, so the routes of the control socket count too.
func TestReleasedRoutesAnswer(t *testing.T) {
	t.Parallel()
	n := node.New(t)
	m := n.StartMonitor(withEndpoint)
	sockets, err := filepath.Glob(n.StateDir + "/monitor-*.sock")
	require.NoError(t, err)
	require.Len(t, sockets, 1)
	addresses := map[string]string{"tcp": endpointOf(t, m), "unix": sockets[0]}
	node.Eventually(t, "readiness", func() bool {
		code, _ := request(t, "tcp", addresses["tcp"], http.MethodGet, "/readyz")
		return code != http.StatusServiceUnavailable
	})
	for _, route := range stored(t, "routes.txt") {
		words := strings.Fields(route)
		code, _ := request(t, words[0], addresses[words[0]], words[1], words[2])
		assert.Equal(t, http.StatusOK, code, route)
	}
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (csi_medic_\w+ \w+)$`)
	metricSeries = regexp.MustCompile(`(?m)^(csi_medic_\w+)\{(.*)\}`)
	metricLabel  = regexp.MustCompile(`(\w+)="`)
)

// describeMetrics returns the type of each metric, and the names of the labels of each series.
func describeMetrics(page string) (lines []string) {
	for _, match := range metricType.FindAllStringSubmatch(page, -1) {
		lines = append(lines, match[1])
	}
	for _, series := range metricSeries.FindAllStringSubmatch(page, -1) {
		var labels []string
		for _, label := range metricLabel.FindAllStringSubmatch(series[2], -1) {
			labels = append(labels, label[1])
		}
		slices.Sort(labels)
		lines = append(lines, series[1]+"{"+strings.Join(labels, ",")+"}")
	}
	return lines
}

// Some metrics have a series only after a failover, a stalled repair or the loss of a provider.
func TestReleasedMetricsKeepTheirTypesAndLabels(t *testing.T) {
	w := newWorkload(t, driver.Direct)
	m := w.startMonitor(withEndpoint, "--stall-after=1ms")
	w.startPod()
	vault, err := provider.Start(filepath.Join(w.ProviderDir, "vault.sock"))
	require.NoError(t, err)
	node.Await[event.ProviderFound](m)
	vault.Kill()
	node.Await[event.ProviderLost](m)
	w.failOver(m)
	w.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Publish})
	w.volume.KillDaemon()
	node.Await[event.RemountFailed](m)

	var page string
	node.Eventually(t, "the stalled repair to show", func() bool {
		_, page = request(t, "tcp", endpointOf(t, m), http.MethodGet, "/metrics")
		return strings.Contains(page, "\ncsi_medic_volume_stalled{")
	})
	includesRelease(t, "metrics.txt", describeMetrics(page))
}
