package recover

import (
	"cmp"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestDecide(t *testing.T) {
	now := time.Now()
	fault := func(reason event.Reason) registry.Health { return registry.Health{Reason: reason} }
	hungFor := func(d time.Duration) registry.Health {
		return registry.Health{Reason: event.Unresponsive, HungSince: now.Add(-d)}
	}
	// all gives every mount and bind of the volume one health.
	all := func(health registry.Health) func(*situation) {
		return func(s *situation) {
			for i := range s.volume.Mounts {
				s.volume.Mounts[i].Health = health
			}
			for i := range s.volume.Binds {
				s.volume.Binds[i].Health = health
			}
		}
	}
	hostMended := func(s *situation) {
		all(registry.Health{})(s)
		s.volume.Binds[0].Health = fault(event.StaleBind)
	}
	containersMode := func(s *situation) { s.policy.Drivers = map[string]DriverPolicy{"d": {Repair: Containers}} }
	const everything = "staging a b in-a in-b"

	for name, tc := range map[string]struct {
		change func(*situation)
		want   string
		skip   event.Cause
	}{
		"disconnected":      {all(fault(event.Disconnected)), everything, ""},
		"stale":             {all(fault(event.Stale)), everything, ""},
		"unreachable":       {all(fault(event.Unreachable)), everything, ""},
		"I/O error":         {all(fault(event.IOError)), everything, ""},
		"not mounted":       {all(fault(event.NotMounted)), everything, ""},
		"slow":              {all(fault(event.Slow)), "", event.NotRepairable},
		"read-only":         {all(fault(event.ReadOnly)), "", event.NotRepairable},
		"access denied":     {all(fault(event.AccessDenied)), "", event.NotRepairable},
		"hung within grace": {all(hungFor(59 * time.Second)), "", event.HangGrace},
		"hung past grace":   {all(hungFor(time.Minute)), everything, ""},
		"not yet reported":  {func(s *situation) { s.volume.Condition = registry.Healthy }, "", ""},
		"not named":         {func(s *situation) { s.allowed = false }, "", event.ReportOnly},
		"paused":            {func(s *situation) { s.policy.Paused = true }, "", event.Paused},
		"damaged state":     {func(s *situation) { s.volume.StateError = io.ErrUnexpectedEOF }, "", event.StateUnusable},
		"block-backed":      {func(s *situation) { s.volume.Mounts[0].BlockBacked = true }, "", event.BlockBacked},
		"never seen":        {func(s *situation) { s.volume.Mounts[0].Type = "" }, "", event.BlockBacked},
		"vouched for":       {func(s *situation) { s.volume.Mounts[0].Type, s.resumed = "", true }, everything, ""},
		"all namespaces in": {func(s *situation) { s.policy.Namespaces = []string{"a", "b"} }, everything, ""},
		"one namespace out": {func(s *situation) { s.policy.Namespaces = []string{"a"} }, "", event.NamespaceExcluded},
		"one pod leaving":   {func(s *situation) { s.volume.Mounts[1].Pod.State = registry.PodLeaving }, "staging b in-b", event.PodTerminating},
		"all pods leaving": {func(s *situation) {
			s.volume.Mounts[1].Pod.State, s.volume.Mounts[2].Pod.State = registry.PodLeaving, registry.PodLeaving
		}, "", event.PodTerminating},
		"one target dead": {func(s *situation) {
			s.volume.Mounts[0].Health, s.volume.Mounts[1].Health, s.volume.Binds[0].Health = registry.Health{}, registry.Health{}, registry.Health{}
		}, "b in-b", ""},
		"stale bind": {hostMended, "in-a", ""},
		"hung bind within grace": {func(s *situation) {
			hostMended(s)
			s.volume.Binds[0].HungSince = now
		}, "", event.HangGrace},
		"one hang is younger": {func(s *situation) {
			all(hungFor(time.Minute))(s)
			s.volume.Mounts[2].Health = hungFor(time.Second)
		}, "", event.HangGrace},
		"driver's to mend":  {containersMode, "", event.LeftToDriver},
		"driver has mended": {func(s *situation) { containersMode(s); hostMended(s) }, "in-a", ""},
		"driver left its staging path dead": {func(s *situation) {
			containersMode(s)
			hostMended(s)
			s.volume.Mounts[0].Health = fault(event.Disconnected)
		}, "in-a", event.LeftToDriver},
		"JuiceFS by default": {func(s *situation) { s.volume.ID.Driver = "csi.juicefs.com" }, "", event.LeftToDriver},
		"JuiceFS by choice": {func(s *situation) {
			s.volume.ID.Driver, s.policy.Drivers = "csi.juicefs.com", map[string]DriverPolicy{"csi.juicefs.com": {Repair: Remount}}
		}, everything, ""},
	} {
		target := func(name string) registry.Mount {
			return registry.Mount{Kind: registry.Target, Path: name, Pod: registry.Pod{UID: name, Names: registry.Names{Namespace: name}}}
		}
		bind := func(name string) registry.Bind {
			return registry.Bind{Placement: registry.Placement{Path: "in-" + name}, Origin: registry.Origin{Target: name}}
		}
		s := situation{allowed: true, hangGrace: time.Minute, now: now, volume: registry.Volume{
			ID: registry.VolumeID{Driver: "d"}, Condition: registry.Unhealthy,
			Mounts: []registry.Mount{{Kind: registry.Staging, Path: "staging", Type: "fuse"}, target("a"), target("b")},
			Binds:  []registry.Bind{bind("a"), bind("b")},
		}}
		all(fault(event.Disconnected))(&s)
		tc.change(&s)

		d := decide(s)
		var paths []string
		for _, m := range d.remount {
			paths = append(paths, m.Path)
		}
		for _, b := range d.rebind {
			paths = append(paths, b.Path)
		}
		assert.Equal(t, tc.want, strings.Join(paths, " "), name)
		assert.Equal(t, tc.skip, cmp.Or(d.skip, &Skip{}).Cause, name)
	}
}
