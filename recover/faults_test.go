package recover

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestWhatCountsAsANewFault(t *testing.T) {
	// Each state has the reason of the staging path, and then those of the target paths.
	type state []event.Reason
	of := func(reasons state) faults {
		var s situation
		for i, reason := range reasons {
			m := volume.Mount{Kind: volume.Target, Path: string(rune('a' + i)), Layers: 1, Health: volume.Health{Reason: reason}}
			if i == 0 {
				m.Kind = volume.Staging
			}
			s.volume.Mounts = append(s.volume.Mounts, m)
		}
		return faultsOf(s)
	}
	const dead, stale, well = event.Disconnected, event.StaleBind, ""
	for name, tc := range map[string]struct {
		before, now state
		isNew       bool
	}{
		"no change":                         {state{dead, dead}, state{dead, dead}, false},
		"a pod comes":                       {state{dead, dead}, state{dead, dead, dead}, false},
		"a pod goes":                        {state{dead, dead, dead}, state{dead, dead}, false},
		"a bind of a dead staging path":     {state{dead, dead}, state{dead, event.NotMounted}, false},
		"all is well again":                 {state{dead, dead}, state{well, well}, false},
		"a target path stays stale":         {state{well, stale}, state{well, stale}, false},
		"the staging path fails anew":       {state{event.Unresponsive, event.Unresponsive}, state{dead, dead}, true},
		"another target path fails":         {state{well, stale, well}, state{well, stale, event.NotMounted}, true},
		"only the staging path works again": {state{dead, dead}, state{well, stale}, true},
	} {
		assert.Equal(t, tc.isNew, of(tc.now).newSince(of(tc.before)), name)
	}
}
