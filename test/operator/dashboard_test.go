package operator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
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
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// prometheus is the address of a real one.
type prometheus string

func startPrometheus(t *testing.T, targets ...string) (address prometheus) {
	dir := t.TempDir()
	list, err := json.Marshal(targets)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/config", fmt.Appendf(nil,
		"scrape_configs: [{job_name: csi-medic, honor_labels: true, scrape_interval: 1s, static_configs: [{targets: %s}]}]", list), 0o600))
	log, err := os.Create(dir + "/log")
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(sandbox.NeedProgram(t, "prometheus"), "--config.file="+dir+"/config", "--storage.tsdb.path="+dir+"/data", "--web.listen-address=127.0.0.1:0")
	cmd.Stderr = log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	node.Eventually(t, "Prometheus to be ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		address = prometheus(regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).Find(text))
		return address != "" && strings.Contains(string(text), "ready to receive")
	})
	return address
}

// query returns a line for each series: its labels, in order, and its value.
func (p prometheus) query(t *testing.T, expression string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {expression}})
	require.NoError(t, err)
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.Number
			}
		}
	}
	// NaN, as from a rate with too few scrapes, is no number yet.
	if json.NewDecoder(response.Body).Decode(&reply) != nil {
		return ""
	}
	require.Empty(t, reply.Error, expression)
	var lines []string
	for _, series := range reply.Data.Result {
		lines = append(lines, strings.TrimPrefix(fmt.Sprint(series.Metric, " ", series.Value[1]), "map"))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// The node has a DaemonSet and a sidecar, so each query must count once what both report.
func TestDashboardShowsWhatRealMonitorsReport(t *testing.T) {
	b := newAPIBed(t, "dead", "held", "well")
	vault, err := provider.Start(filepath.Join(b.ProviderDir, "vault.sock"))
	require.NoError(t, err)
	defer vault.Kill()
	m := b.daemonSet(healIt, "--stall-after=1ms", "--reopen-grace=1ms", "--poll-interval=200ms")
	sidecar := b.proxy("--http-endpoint=127.0.0.1:0")
	b.driver.BypassProxy()
	server := startPrometheus(t, address(t, m), address(t, sidecar))

	b.awaitVolume(b.volumes["held"], healthy)
	require.NoError(t, b.container.Open("/held/file"))
	b.volumes["held"].KillDaemon()
	node.Await[event.PodRestartNeeded](m)
	b.driver.Inject(driver.Fault{Kind: driver.Fail, VolumeID: "dead"})
	b.volumes["dead"].KillDaemon()
	vault.Kill()

	const d = "driver:" + driver.DefaultName
	claim := func(name string) string { return d + " namespace:shop node:node persistentvolumeclaim:" + name }
	want := map[string][]string{
		"Nodes reporting": {`\[\] 1`}, "Volumes": {`\[\] 3`}, "Unhealthy volumes": {`\[\] 1`}, "Unknown volumes": {`\[\] 0`},
		"Pods to restart": {`\[\] 1`}, "Paused nodes": {`\[\] 0`},
		"Volumes in trouble":          {`\[condition:Impaired ` + claim("held") + ` volume:held\] 1\n\[condition:Unhealthy ` + claim("dead") + ` reason:\w+ volume:dead\] 1`},
		"Pods that need a restart":    {`\[cause:OpenFiles ` + claim("held") + ` volume:held\] 1`},
		"Stalled repairs":             {`\[cause:AttemptsFail ` + claim("dead") + ` volume:dead\] 1`},
		"Unhealthy volumes by zone":   {`\[zone:a\] 1`},
		"Longest open outage":         {`\[` + d + `\] [\d.]+`},
		"Repairs":                     {`\[` + d + ` result:failed\] [\d.]*[1-9][\d.]*\n.*skipped.*\n.*succeeded.*`},
		"Mean time to recover":        {`\[` + d + `\] [\d.]+`},
		"Probe time, 99th percentile": {`\[` + d + `\] [\d.]+`},
		"Monitors in trouble":         {`(\[source:\S+\] 0\n?)+`, `\[\] 0`, `\[provider:vault\] 1`},
	}
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	text, err := os.ReadFile("../../deploy/helm/csi-medic/files/dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &dashboard))
	require.Len(t, dashboard.Panels, len(want))
	variables := strings.NewReplacer("$node", ".*", "$driver", ".*", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		require.Len(t, panel.Targets, len(want[panel.Title]), panel.Title)
		for i, target := range panel.Targets {
			var got string
			func() {
				defer func() { t.Logf("%s: %s", panel.Title, got) }()
				wanted := regexp.MustCompile("^" + want[panel.Title][i] + "$")
				node.Eventually(t, wanted.String(), func() bool { got = server.query(t, variables.Replace(target.Expr)); return wanted.MatchString(got) })
			}()
			if strings.Contains(target.Expr, "$node") {
				assert.Empty(t, server.query(t, variables.Replace(strings.ReplaceAll(target.Expr, "$node", "other"))), "%s, on a node with no monitor", panel.Title)
			}
		}
	}
	for _, variable := range dashboard.Templating.List[1:] {
		parts := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(variable.Query)
		require.NotNil(t, parts, variable.Query)
		assert.Contains(t, server.query(t, parts[1]), parts[2]+":")
	}
}
