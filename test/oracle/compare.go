package oracle

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// compare returns what is untrue in a report, given how the volume's uses went.
func (r report) compare(outcomes []outcome) error {
	wrong := []error{r.consistent()}
	wholeVolume := r.outage != "" || r.status.Condition == volume.Unknown
	failing := failingPods(outcomes)
	for pod, err := range failing {
		if _, named := r.restartNeeded[pod]; !named && !wholeVolume {
			wrong = append(wrong, fmt.Errorf("false all-clear: nothing is reported of pod %s, whose application fails: %w", pod, err))
		}
	}
	for pod, cause := range r.restartNeeded {
		if failing[pod] != nil {
			continue
		}
		state := "it is gone"
		if slices.ContainsFunc(outcomes, func(o outcome) bool { return o.Pod.UID == pod }) {
			state = "its application works"
		}
		wrong = append(wrong, fmt.Errorf("false alarm: pod %s is said to need a restart (%s), and %s", pod, cause, state))
	}
	if wholeVolume && len(failing) == 0 {
		wrong = append(wrong, fmt.Errorf("false alarm: the volume is %s, and every application works", r.status.Condition))
	}
	return errors.Join(wrong...)
}

// consistent checks the status against the log.
func (r report) consistent() error {
	want := volume.Healthy
	switch {
	case r.outage != "":
		want = volume.Unhealthy
	case r.saidUnknown && r.status.Condition == volume.Unknown:
		want = volume.Unknown
	case len(r.restartNeeded) > 0:
		want = volume.Impaired
	}
	if r.status.Condition != want {
		return fmt.Errorf("status says %q, and the log %q", r.status.Condition, want)
	}
	if want == volume.Unhealthy && r.status.Outage != r.outage {
		return fmt.Errorf("status names outage %q, and the log %q", r.status.Outage, r.outage)
	}
	// The log does not have those that only time ends. A repair that is queued or in progress has not settled.
	known := slices.Concat(r.causes, slices.Collect(maps.Values(r.restartNeeded)), []event.Cause{event.HangGrace, event.Flapping, event.Unverified})
	if want == volume.Unhealthy && !slices.Contains(known, r.status.Cause) {
		return fmt.Errorf("the outage goes on, and status gives the cause %q, where the log has %q", r.status.Cause, r.causes)
	}
	return nil
}

// failingPods returns an error for each pod of which any use failed, by UID.
func failingPods(outcomes []outcome) map[string]error {
	failing := map[string]error{}
	for _, o := range outcomes {
		if o.err != nil {
			failing[o.Pod.UID] = o.err
		}
	}
	return failing
}
