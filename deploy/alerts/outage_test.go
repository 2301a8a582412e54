package alerts

import (
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	onMetrics = "prometheus-rules.yaml"
	onLog     = "mtail-rules.yaml"
	// forger would close its own outage, or void it, if a value could pass for a key or a line.
	forger = "a\" event=\"MonitorStarted\" node=\"node\"\n{\"event\":\"MonitorStarted\",\"node\":\"node\"}\n\\"
)

// stage is what a monitor had logged, and would serve, at one moment.
type stage struct {
	log     string
	metrics scrape
}

type outage struct {
	healthy, stalled, recovered stage
	// heartbeat is a line from while it lasted, if one was waited for.
	heartbeat string
}

// record runs a real outage whose repairs fail for a while.
func record(t *testing.T, format string, awaitHeartbeat bool) (o outage) {
	n := node.New(t)
	d := n.StartDriver(driver.Config{})
	file, err := os.Create(filepath.Join(n.Dir, "log"))
	require.NoError(t, err)
	defer file.Close()
	cmd := n.Command("run", append(d.UseProxy(), "--provider-dir="+n.ProviderDir, "--logging-format="+format,
		"--heal=*", "--stall-after=1ms", "--http-endpoint=127.0.0.1:0")...)
	cmd.Stderr = file
	require.NoError(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()

	log := func() string { text, _ := os.ReadFile(file.Name()); return string(text) }
	line := func(e event.Event) string {
		return regexp.MustCompile(`.*[" ]event"?[:=]"` + event.Name(e) + `".*\n`).FindString(log())
	}
	await := func(e event.Event, served string) (s stage) {
		require.Eventually(t, func() bool { return line(e) != "" }, 2*node.WaitLimit, 20*time.Millisecond, "no %T", e)
		node.Eventually(t, served+" to be served", func() bool {
			page := get(t, "http://"+regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(log())+"/metrics")
			s = stage{log(), parseScrape(page)}
			return strings.Contains(page, served)
		})
		return s
	}
	await(event.MonitorStarted{}, "csi_medic_monitor_info")
	v := d.NewVolume(node.VolumeSpec{Handle: forger})
	n.NewPod(v)
	o.healthy = await(event.MonitorStarted{}, `condition="Healthy"`)
	d.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	v.KillDaemon()
	o.stalled = await(event.RecoveryStalled{}, "csi_medic_volume_stalled{")
	if awaitHeartbeat {
		await(event.Heartbeat{}, "csi_medic_volume_stalled{")
		o.heartbeat = line(event.Heartbeat{})
	}
	d.Clear()
	_ = n.Command("heal", forger).Run() // it ends the backoff; what counts is the event
	o.recovered = await(event.VolumeRecovered{}, `condition="Healthy"`)
	return o
}

func get(t *testing.T, url string) string {
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(page)
}

// inZone makes copies of one node's series, for nodes of a zone.
func (s scrape) inZone(zone string, nodes ...string) scrape {
	fleet := scrape{}
	for _, name := range nodes {
		for series, value := range s {
			fleet[strings.NewReplacer(`node="node"`, `node="`+name+`"`, `zone=""`, `zone="`+zone+`"`).Replace(series)] = value
		}
	}
	return fleet
}

func (s scrape) with(more scrape) scrape {
	both := maps.Clone(s)
	maps.Copy(both, more)
	return both
}

func TestRulesFollowARealOutage(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"json", "text"} {
		t.Run(format, func(t *testing.T) {
			o := record(t, format, false)
			t.Run("metrics", func(t *testing.T) {
				followOutage(t, onMetrics, o.healthy.metrics, o.stalled.metrics, o.recovered.metrics)
			})
			t.Run("log", func(t *testing.T) {
				followOutage(t, onLog, mtail(t, o.healthy.log), mtail(t, o.stalled.log), mtail(t, o.recovered.log))

				restarted := mtail(t, o.stalled.log+o.healthy.log)
				requireFiring(t, onLog, timeline{}.then(3, restarted), firing{})
				reopened := mtail(t, o.stalled.log+o.stalled.log)
				requireFiring(t, onLog, timeline{}.then(3, reopened), firing{"VolumeUnhealthy": 1, "RecoveryStalled": 1})
				requireFiring(t, onLog, timeline{}.then(7, restarted), firing{"MonitorSilent": 1})

				// As a container runtime stores it, from a monitor that knows its zone.
				zoned := strings.NewReplacer(`"node":"node",`, `"node":"node","zone":"z",`, ` node="node" `, ` node="node" zone="z" `).Replace(o.stalled.log)
				stored := mtail(t, regexp.MustCompile(`(?m)^(.)`).ReplaceAllString(zoned, "2026-01-01T00:00:00Z stderr F $1"))
				requireFiring(t, onLog, timeline{}.then(3, stored.inZone("", "a", "b", "c")), firing{"ZoneOutage": 1})
			})
		})
	}
}

func followOutage(t *testing.T, rules string, healthy, stalled, recovered scrape) {
	t.Helper()
	requireFiring(t, rules, timeline{}.then(3, healthy), firing{})
	during := timeline{}.then(1, healthy).then(3, stalled)
	requireFiring(t, rules, during, firing{"VolumeUnhealthy": 1, "RecoveryStalled": 1})
	requireFiring(t, rules, during.then(1, recovered), firing{})

	zone := stalled.inZone("lost", "a", "b", "c")
	requireFiring(t, rules, timeline{}.then(3, zone), firing{"ZoneOutage": 1})
	requireFiring(t, rules, timeline{}.then(3, zone.with(stalled.inZone("other", "d", "e"))),
		firing{"ZoneOutage": 1, "VolumeUnhealthy": 2, "RecoveryStalled": 2})
}

func TestHeartbeatsAloneKeepAnAlertFiring(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits a minute for a real heartbeat")
	}
	t.Parallel()
	heartbeat := record(t, "json", true).heartbeat
	var beating timeline
	for minute := range 8 {
		beating = beating.then(1, mtail(t, strings.Repeat(heartbeat, minute+1)))
	}
	requireFiring(t, onLog, beating, firing{"VolumeUnhealthy": 1})
}
