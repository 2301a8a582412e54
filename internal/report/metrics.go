package report

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const prefix = "csi_medic_"

// result is how a repair ended.
type result string

const (
	succeeded result = "succeeded"
	failed    result = "failed"
	skipped   result = "skipped"
)

// Metrics counts events and probes. No counter has a volume among its labels.
type Metrics struct {
	registry           *prometheus.Registry
	drivers, providers names

	events, outages, repairs, evictions *prometheus.CounterVec
	probes, recoveries                  *prometheus.HistogramVec
}

// NewMetrics returns the metrics of the monitor that board shows. lostLines is the one sign of a blocked log that does not depend on the log.
func NewMetrics(board *Board, lostLines func() int) *Metrics {
	all := prometheus.NewRegistry()
	all.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The node is a label of our own, so that rules need no particular relabelling.
	ours := prometheus.WrapRegistererWith(prometheus.Labels{"node": label(board.identity.Node)}, all)
	ours.MustRegister(newGauges(board.Status))
	ours.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: prefix + "log_lines_lost_total", Help: "Lines dropped because the log was not being read."},
		func() float64 { return float64(lostLines()) }))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(ours).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return promauto.With(ours).NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	m := &Metrics{
		registry:  all,
		events:    counter("events_total", "Events logged.", "event"),
		outages:   counter("outages_total", "Outages opened, by their first reason.", "driver", "reason"),
		repairs:   counter("repairs_total", "Repairs that ended an outage, attempts that failed, and decisions not to repair.", "driver", "result"),
		evictions: counter("client_evictions_total", "Cached clients of providers that were dropped.", "provider", "cause"),
		probes: histogram("probe_duration_seconds", "Time of the slowest probe in each check of a volume.",
			[]float64{.001, .005, .025, .1, .5, 1, 2.5, 5, 10}, "driver"),
		recoveries: histogram("recovery_duration_seconds", "Time from an outage's opening to its recovery.",
			[]float64{.05, .25, 1, 5, 15, 60, 150, 300, 900, 3600}, "driver", "action"),
	}
	for _, e := range event.Catalogue() {
		m.events.WithLabelValues(event.Name(e))
	}
	return m
}

// Observe is an event.Sink.
func (m *Metrics) Observe(e event.Event) {
	m.events.WithLabelValues(event.Name(e)).Inc()
	switch e := e.(type) {
	case event.VolumeUnhealthy:
		m.outages.WithLabelValues(m.driver(e.Driver), string(e.Reason)).Inc()
	case event.VolumeRecovered:
		m.recoveries.WithLabelValues(m.driver(e.Driver), string(e.Action)).Observe(time.Duration(e.Downtime).Seconds())
		if e.Action != event.ActionNone {
			m.countRepair(e.Driver, succeeded)
		}
	case event.RemountFailed:
		m.countRepair(e.Driver, failed)
	case event.RepairSkipped:
		m.countRepair(e.Driver, skipped)
	case event.ClientEvicted:
		provider, _ := m.providers.admit(e.Name)
		m.evictions.WithLabelValues(provider, string(e.Cause)).Inc()
	}
}

// Checked is a subscriber for registry.Volumes.
func (m *Metrics) Checked(v volume.Volume) {
	if driver := m.driver(v.ID.Driver); v.ProbeTime > 0 {
		m.probes.WithLabelValues(driver).Observe(v.ProbeTime.Seconds())
	}
}

func (m *Metrics) countRepair(driver string, r result) {
	m.repairs.WithLabelValues(m.driver(driver), string(r)).Inc()
}

// driver returns a driver's label. Its repairs start from 0, or increase() would miss the first.
func (m *Metrics) driver(name string) string {
	driver, first := m.drivers.admit(name)
	if first {
		for _, r := range []result{succeeded, failed, skipped} {
			m.repairs.WithLabelValues(driver, string(r))
		}
	}
	return driver
}
