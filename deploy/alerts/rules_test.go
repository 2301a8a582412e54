package alerts

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// find returns the first group of each match.
func find(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type rule struct {
	Alert, Expr string
	Annotations map[string]string
}

func rulesIn(t *testing.T, path string) []rule {
	t.Helper()
	var file struct{ Groups []struct{ Rules []rule } }
	require.NoError(t, yaml.Unmarshal([]byte(read(t, path)), &file))
	require.Len(t, file.Groups, 1)
	return file.Groups[0].Rules
}

// requireLogged fails unless the catalogue has the event, with these keys.
func requireLogged(t *testing.T, name string, keys ...string) {
	t.Helper()
	e, err := event.Parse(fmt.Appendf(nil, `{"event":%q}`, name))
	require.NoError(t, err)
	known := []string{"event", "node", "zone"}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(e)) {
		known = append(known, strings.Split(field.Tag.Get("json"), ",")[0])
	}
	require.Subset(t, known, keys, name)
}

func TestEveryAlertLinksToItsSectionOfTheRunbook(t *testing.T) {
	runbook := read(t, "../../docs/runbook.md")
	linked := map[string]bool{}
	for _, file := range []string{onMetrics, onLog, "loki-rules.yaml"} {
		for _, r := range rulesIn(t, file) {
			if r.Alert != "" {
				assert.True(t, strings.HasSuffix(r.Annotations["runbook_url"], "/docs/runbook.md#"+strings.ToLower(r.Alert)), r.Alert)
				assert.Contains(t, runbook, "\n## "+r.Alert+"\n")
				linked[r.Alert] = true
			}
		}
	}
	for _, anchor := range find(`runbook\.md#(\w+)`, read(t, "cloudwatch.yaml")) {
		assert.Contains(t, strings.ToLower(runbook), "\n## "+anchor+"\n")
	}
	for _, section := range strings.Split(runbook, "\n## ")[1:] {
		name, _, _ := strings.Cut(section, "\n")
		assert.True(t, linked[name], "no alert links to %s", name)
		assert.Regexp(t, `(?s)\*\*Meaning.*\*\*Look at.*\*\*Do`, section)
	}
}

func TestLogRulesNameOnlyEventsAndKeysOfTheCatalogue(t *testing.T) {
	for _, file := range []string{"csi-medic.mtail", onLog, onMetrics} {
		names := find(`event ?==? ?"(\w+)"`, read(t, file))
		require.NotEmpty(t, names)
		for _, name := range names {
			requireLogged(t, name)
		}
	}
	for _, r := range rulesIn(t, "loki-rules.yaml") {
		keys := find(`\| ([a-z]\w*) ?[!=>]`, r.Expr)
		for _, list := range find(`by \((.*?)\)`, r.Expr) {
			keys = append(keys, strings.Split(list, ", ")...)
		}
		names := find(`event="(\w+)"`, r.Expr)
		require.NotEmpty(t, names, r.Alert)
		for _, name := range names {
			requireLogged(t, name, append(keys, find(`labels\.(\w+)`, r.Annotations["summary"])...)...)
		}
	}
}

func TestCloudWatchFiltersNameOnlyEventsAndKeysOfTheCatalogue(t *testing.T) {
	var template struct {
		Resources map[string]struct {
			Properties struct {
				FilterPattern, MetricName string
				MetricTransformations     []struct{ MetricName string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "cloudwatch.yaml")), &template))
	var made, used []string
	for _, resource := range template.Resources {
		if p := resource.Properties; p.FilterPattern == "" {
			used = append(used, p.MetricName)
		} else {
			made = append(made, p.MetricTransformations[0].MetricName)
			requireLogged(t, find(`\.event = "(\w+)"`, p.FilterPattern)[0], find(`\$\.log_processed\.(\w+)`, p.FilterPattern)...)
		}
	}
	require.NotEmpty(t, made)
	assert.ElementsMatch(t, made, used)
}

func TestRulesOnMetricsNameOnlyDocumentedOnes(t *testing.T) {
	documented := find("(?m)^\\| `(csi_medic_\\w+)`", read(t, "../../docs/metrics.md"))
	assert.Subset(t, documented, find(`[^:](csi_medic_\w+)`, read(t, onMetrics)))
}

func TestEachLastingStateRaisesItsAlert(t *testing.T) {
	t.Parallel()
	const info, up = `csi_medic_monitor_info{job="j",instance="i",node="n"}`, `up{job="j",instance="i"}`
	well := scrape{info: "1", up: "1"}
	for alert, state := range map[string]scrape{
		"Paused":           {`csi_medic_paused{node="n"}`: "1"},
		"ConfigRejected":   {`csi_medic_config_rejected{node="n"}`: "1"},
		"WatchDegraded":    {`csi_medic_watches_degraded{node="n",source="fuse"}`: "1"},
		"ProviderDown":     {`csi_medic_provider_up{node="n",provider="vault"}`: "0"},
		"VolumeUnknown":    {`csi_medic_volume_condition{node="n",driver="d",volume="v",condition="Unknown"}`: "1"},
		"VolumeFailedOver": {`csi_medic_volume_failover_alternative{node="n",driver="d",volume="v"}`: "1"},
	} {
		requireFiring(t, onMetrics, timeline{}.then(62, well.with(state)), firing{alert: 1})
	}
	for _, name := range []string{"PodRestartNeeded", "FilesLeftBehind", "StateFailed"} {
		once := well.with(scrape{`csi_medic_events_total{node="n",event="` + name + `"}`: "1"})
		requireFiring(t, onMetrics, timeline{}.then(2, once), firing{name: 1})
		requireFiring(t, onMetrics, timeline{}.then(20, once), firing{})
	}
	var flapping timeline
	for repairs := range 10 {
		flapping = flapping.then(1, well.with(scrape{
			`csi_medic_repairs_total{node="n",driver="d",result="succeeded"}`:     fmt.Sprint(repairs),
			`csi_medic_volume_condition{node="n",driver="d",condition="Healthy"}`: "1",
		}))
	}
	requireFiring(t, onMetrics, flapping[:3], firing{})
	requireFiring(t, onMetrics, flapping, firing{"VolumeFlapping": 1})

	before := timeline{}.then(2, well)
	requireFiring(t, onMetrics, before.then(7, scrape{up: "0"}), firing{"MonitorSilent": 1})
	neverUp := well.with(scrape{`up{job="csi-medic",instance="new",node="m"}`: "0"})
	requireFiring(t, onMetrics, timeline{}.then(7, neverUp), firing{"MonitorSilent": 1})
	sidecar := scrape{up: "0", `csi_medic_monitor_info{job="other",instance="other",node="n"}`: "1"}
	requireFiring(t, onMetrics, before.then(180, sidecar), firing{"MonitorSilent": 1})
	requireFiring(t, onMetrics, before.then(7, scrape{}), firing{}) // the node has left
	requireFiring(t, onMetrics, before.then(17, scrape{}), firing{"Absent": 1})
}

func TestRestartAlertLastsAsLongAsThePodsFault(t *testing.T) {
	t.Parallel()
	recovered := scrape{
		`csi_medic_monitor_info{node="n"}`:                          "1",
		`csi_medic_events_total{node="n",event="PodRestartNeeded"}`: "1",
		`csi_medic_events_total{node="n",event="PodRecovered"}`:     "0",
	}
	needed := recovered.with(scrape{`csi_medic_pods_restart_needed{node="n",driver="d",volume="v",cause="OpenFiles"}`: "2"})
	for _, minutes := range []int{2, 60} {
		during := timeline{}.then(minutes, needed)
		requireFiring(t, onMetrics, during, firing{"PodRestartNeeded": 1})
		requireFiring(t, onMetrics, during.then(1, recovered), firing{})
	}
}

func TestMovedProviderAlertsUntilItsOldSocketIsServed(t *testing.T) {
	t.Parallel()
	old := func(served, unserved string) scrape {
		return scrape{
			`csi_medic_monitor_info{node="n"}`:                                         "1",
			`csi_medic_provider_up{node="n",provider="vault"}`:                         "1",
			`csi_medic_provider_old_sockets{node="n",provider="vault",served="true"}`:  served,
			`csi_medic_provider_old_sockets{node="n",provider="vault",served="false"}`: unserved,
		}
	}
	stuck := timeline{}.then(7, old("0", "1"))
	requireFiring(t, onMetrics, stuck[:3], firing{})
	requireFiring(t, onMetrics, stuck, firing{"ProviderMoved": 1})
	requireFiring(t, onMetrics, stuck.then(7, old("1", "0")), firing{})
}

func TestVolumeThatIsUnknownForAWhileRaisesNothing(t *testing.T) {
	t.Parallel()
	requireFiring(t, onMetrics, timeline{}.then(10, scrape{`csi_medic_volume_condition{node="n",condition="Unknown"}`: "1"}), firing{})
}

func TestHeartbeatsRaiseAlertsForUnknownVolumesAndRestarts(t *testing.T) {
	t.Parallel()
	// Each has an outage whose handle imitates the keys.
	const outages = `[{"driver":"d","volume":" unknown=1 restartsNeeded=1,\"unknown\":1 event=\"Heartbeat\" unknown=1"}]`
	for _, line := range []string{
		`{"msg":"m","event":"Heartbeat","node":"n","paused":false,"unknown":%d,"restartsNeeded":%d,"outages":` + outages + "}\n",
		`I0102 log.go:1] "m" event="Heartbeat" node="n" paused=false unknown=%d restartsNeeded=%d outages=` + outages + "\n",
	} {
		// beats returns a timeline of one heartbeat a minute, which count something for so many minutes.
		beats := func(unknown, restarts, lasting, minutes int) (tl timeline) {
			faulty, well := mtail(t, fmt.Sprintf(line, unknown, restarts)), mtail(t, fmt.Sprintf(line, 0, 0))
			for minute := 1; minute <= minutes; minute++ {
				sums := scrape{}
				for series := range faulty {
					sums[series] = fmt.Sprint(number(t, faulty[series])*min(minute, lasting) + number(t, well[series])*max(0, minute-lasting))
				}
				tl = tl.then(1, sums)
			}
			return tl
		}
		requireFiring(t, onLog, beats(0, 0, 20, 20), firing{})
		requireFiring(t, onLog, beats(1, 0, 10, 10), firing{})
		requireFiring(t, onLog, beats(1, 0, 20, 20), firing{"VolumeUnknown": 1})
		requireFiring(t, onLog, beats(0, 2, 20, 20), firing{"PodRestartNeeded": 1})
		requireFiring(t, onLog, beats(1, 2, 20, 25), firing{})
	}
}

func number(t *testing.T, text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

func TestOutageOpenedWithoutAZoneIsClosedWithOne(t *testing.T) {
	t.Parallel()
	const line = `{"event":%q,"node":"n",%s"driver":"d","volume":"v"}` + "\n"
	log := fmt.Sprintf(line, "VolumeUnhealthy", "") + fmt.Sprintf(line, "RecoveryStalled", "")
	requireFiring(t, onLog, timeline{}.then(3, mtail(t, log)), firing{"VolumeUnhealthy": 1, "RecoveryStalled": 1})
	log += fmt.Sprintf(line, "VolumeRecovered", `"zone":"z",`)
	requireFiring(t, onLog, timeline{}.then(3, mtail(t, log)), firing{})
}

func TestNodeWhoseSeriesStopIsSilent(t *testing.T) {
	t.Parallel()
	var beating timeline
	for minute := range 20 {
		beating = beating.then(1, scrape{`csi_medic_log_beats_total{node="n"}`: fmt.Sprint(minute + 1)})
	}
	requireFiring(t, onLog, beating, firing{})
	requireFiring(t, onLog, beating.then(10, scrape{}), firing{"MonitorSilent": 1})
}
