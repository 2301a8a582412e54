package relay

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/provider"
)

// comparison holds times through the relay beside their floor. They are taken
// in turns, so that both meet the same load on the machine.
type comparison struct{ floor, relayed []time.Duration }

func (c comparison) report(b *testing.B) {
	quantile := func(times []time.Duration, percent int) float64 {
		slices.Sort(times)
		return float64(times[len(times)*percent/100]) / float64(time.Microsecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(c.floor, 50), "floor-median-µs")
	b.ReportMetric(quantile(c.floor, 99), "floor-p99-µs")
	b.ReportMetric(quantile(c.relayed, 50), "relay-median-µs")
	b.ReportMetric(quantile(c.relayed, 99), "relay-p99-µs")
	b.ReportMetric(quantile(c.relayed, 50)/quantile(c.floor, 50), "ratio")
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// BenchmarkCall compares a call through the relay with the direct call.
func BenchmarkCall(b *testing.B) {
	bed := newBed(b)
	bed.provider(bed.first)
	bed.start()
	direct, relayed := bed.dial(bed.first), bed.dial(bed.relayed)
	var c comparison
	for b.Loop() {
		c.floor = append(c.floor, timed(func() { bed.who(direct) }))
		c.relayed = append(c.relayed, timed(func() { bed.who(relayed) }))
	}
	c.report(b)
}

// BenchmarkRecovery compares the time from a provider listening again to the
// answer of a call that was waiting in the relay, with a fresh dial and call to
// a provider that has just started.
func BenchmarkRecovery(b *testing.B) {
	bed := newBed(b)
	bed.provider(bed.relayed).Kill()
	bed.start()
	relayed := bed.dial(bed.relayed)
	start := func(path string) *provider.Provider {
		time.Sleep(2 * time.Millisecond) // so that both begin on an idle machine
		p, err := provider.Start(path)
		require.NoError(b, err)
		return p
	}
	var c comparison
	for i := 0; b.Loop(); i++ {
		p := start(bed.root + "/unwatched/vault.sock")
		var direct driver
		c.floor = append(c.floor, timed(func() {
			direct = bed.dial(p.Path())
			bed.who(direct)
		}))
		require.NoError(b, direct.conn.Close())
		p.Stop()

		result := bed.mount(relayed)
		p = start([]string{bed.first, bed.second}[i%2])
		c.relayed = append(c.relayed, timed(func() { require.NoError(b, <-result) }))
		p.Stop()
	}
	c.report(b)
}
