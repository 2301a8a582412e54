package recover

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestPlanHoldsOnlyIfNothingInItHasComeBackToLife(t *testing.T) {
	at := func(path string, reason event.Reason, device uint64) decision {
		return decision{remount: []volume.Mount{{Path: path, Device: device, Health: volume.Health{Reason: reason}}}}
	}
	bind := func(dead bool) decision { return decision{rebind: []volume.Bind{{Dead: dead}}} }
	for name, tc := range map[string]struct {
		earlier, now decision
		holds        bool
	}{
		"the same":                     {at("/a", event.Disconnected, 1), at("/a", event.Disconnected, 1), true},
		"more to do":                   {decision{}, at("/a", event.Disconnected, 1), true},
		"a hung mount has died":        {at("/a", event.Unresponsive, 1), at("/a", event.Disconnected, 1), true},
		"a hang has become an error":   {at("/a", event.Unresponsive, 1), at("/a", event.Unreachable, 1), true},
		"a bind has died":              {bind(false), bind(true), true},
		"the mount works":              {at("/a", event.Disconnected, 1), at("/b", event.Disconnected, 1), false},
		"a stale mount now hangs":      {at("/a", event.Stale, 1), at("/a", event.Unresponsive, 1), false},
		"another filesystem hangs now": {at("/a", event.Unresponsive, 1), at("/a", event.Unresponsive, 2), false},
		"the bind works":               {bind(true), decision{}, false},
		"a dead bind may write again":  {bind(true), bind(false), false},
	} {
		assert.Equal(t, tc.holds, tc.now.includes(tc.earlier), name)
	}
}
