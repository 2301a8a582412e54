package report

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// gauges are computed at each scrape, so they cost nothing in between, and a
// volume's series go when it does.
type gauges struct {
	status func() Status

	info, paused, configRejected, degraded, providerUp, oldSockets *prometheus.Desc
	condition, outage, stalled, alternative, restarts              *prometheus.Desc

	volumeInfo *prometheus.Desc
}

func newGauges(status func() Status) *gauges {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(prefix+name, help, labels, nil)
	}
	return &gauges{
		status:         status,
		info:           desc("monitor_info", "Always 1. The zone is empty without the API server.", "version", "zone"),
		paused:         desc("paused", "1 while the emergency stop is on."),
		configRejected: desc("config_rejected", "1 while the configuration file is wrong and an older one is in force."),
		degraded:       desc("watches_degraded", "Event sources that have failed, and are replaced by polling.", "source"),
		providerUp:     desc("provider_up", "1 if the provider answers and passed its last health check.", "provider"),
		oldSockets:     desc("provider_old_sockets", "Paths that the provider has left. A driver that uses one that is not served is stuck.", "provider", "served"),
		condition:      desc("volume_condition", "Always 1, with the volume's present condition.", "driver", "volume", "condition", "reason"),
		outage:         desc("volume_outage_seconds", "Age of the volume's open outage.", "driver", "volume"),
		stalled:        desc("volume_stalled", "1 once the open outage's recovery has stalled.", "driver", "volume", "cause"),
		alternative:    desc("volume_failover_alternative", "The failover alternative in use, counted from 1.", "driver", "volume"),
		restarts:       desc("pods_restart_needed", "Pods that cannot use the volume until they are restarted.", "driver", "volume", "cause"),
		volumeInfo: desc("volume_info", "Always 1, with the claim by which pods use the volume. Absent without the API server.",
			"driver", "volume", "namespace", "persistentvolumeclaim", "persistentvolume"),
	}
}

// Describe implements prometheus.Collector.
func (g *gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		g.info, g.paused, g.configRejected, g.degraded, g.providerUp, g.oldSockets, g.condition, g.outage, g.stalled, g.alternative, g.restarts,
		g.volumeInfo,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (g *gauges) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		for i := range labels {
			labels[i] = label(labels[i])
		}
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	status := g.status()
	set(g.info, 1, status.Version, status.Zone)
	set(g.paused, one(status.Paused))
	set(g.configRejected, one(status.ConfigError != ""))

	degraded := map[event.Source]float64{event.SourceDirectory: 0, event.SourceMountTable: 0, event.SourceFUSE: 0, event.SourceProbe: 0}
	for _, watch := range status.Degraded {
		degraded[watch.Source]++
	}
	for source, count := range degraded {
		set(g.degraded, count, string(source))
	}
	for _, provider := range status.Providers {
		set(g.providerUp, one(provider.Up), provider.Name)
		old := map[bool]float64{true: 0, false: 0}
		for _, socket := range status.OldSockets {
			if socket.Provider == provider.Name {
				old[socket.Served]++
			}
		}
		for served, count := range old {
			set(g.oldSockets, count, provider.Name, strconv.FormatBool(served))
		}
	}
	for _, v := range status.Volumes {
		set(g.condition, 1, v.Driver, v.Handle, string(v.Condition), string(v.Reason))
		for claim := range claimsOf(v) {
			set(g.volumeInfo, 1, v.Driver, v.Handle, claim.namespace, claim.name, claim.persistentVolume)
		}
		if v.Condition == volume.Unhealthy {
			set(g.outage, time.Since(v.Since).Seconds(), v.Driver, v.Handle)
		}
		if v.Stalled {
			set(g.stalled, 1, v.Driver, v.Handle, string(v.Cause))
		}
		if v.Alternative > 0 {
			set(g.alternative, float64(v.Alternative), v.Driver, v.Handle)
		}
		for cause, pods := range restartsByCause(v.PodFaults) {
			set(g.restarts, float64(len(pods)), v.Driver, v.Handle, string(cause))
		}
	}
}

// claim has only a namespace for an inline volume.
type claim struct{ namespace, name, persistentVolume string }

// claimsOf returns several only if several PersistentVolumes have the volume's handle.
func claimsOf(v VolumeStatus) map[claim]bool {
	claims := map[claim]bool{}
	for _, u := range v.Users {
		if u.Namespace != "" && (u.Claim != "" || u.PersistentVolume == "") {
			claims[claim{u.Namespace, u.Claim, u.PersistentVolume}] = true
		}
	}
	return claims
}

// restartsByCause counts a pod once, though it may have the volume at two paths.
func restartsByCause(faults []PodFault) map[event.Cause][]string {
	pods := map[event.Cause][]string{}
	for _, fault := range faults {
		if fault.RestartNeeded && (fault.Pod == "" || !slices.Contains(pods[fault.Cause], fault.Pod)) {
			pods[fault.Cause] = append(pods[fault.Cause], fault.Pod)
		}
	}
	return pods
}

func one(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
