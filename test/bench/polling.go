package main

import "time"

// pollInterval is the baseline: how often the quickest of the polling repair tools checks.
const pollInterval = 5 * time.Second

var pollOnly = []string{"--poll-only", "--poll-interval=" + pollInterval.String()}

// pollSamples is how many faults a polling monitor is given. So few would make the
// median mostly chance, were they not spread evenly over the interval.
const pollSamples = 9

// awaitPhase sleeps until the moment of an interval at which sample i falls. A poll was at tick.
func awaitPhase(tick time.Time, i int) {
	phase := pollInterval * time.Duration(2*i+1) / (2 * pollSamples)
	time.Sleep((phase + pollInterval - time.Since(tick)%pollInterval) % pollInterval)
}
