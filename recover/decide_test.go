package recover

import (
	"cmp"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestDecide(t *testing.T) {
	now := time.Now()
	fault := func(reason event.Reason) volume.Health { return volume.Health{Reason: reason} }
	hungFor := func(d time.Duration) volume.Health {
		return volume.Health{Reason: event.Unresponsive, HungSince: now.Add(-d)}
	}
	// all gives every mount and bind of the volume one health.
	all := func(health volume.Health) func(*situation) {
		return func(s *situation) {
			for i := range s.volume.Mounts {
				s.volume.Mounts[i].Health = health
			}
			for i := range s.volume.Binds {
				s.volume.Binds[i].Health = health
			}
		}
	}
	hostRepaired := func(s *situation) {
		all(volume.Health{})(s)
		s.volume.Binds[0].Health = fault(event.StaleBind)
	}
	evicted := func(s *situation) {
		all(fault(event.AccessDenied))(s)
		for i := range s.volume.Mounts {
			s.volume.Mounts[i].Type = "ceph"
		}
	}
	containersMode := func(s *situation) { s.policy.Drivers = map[string]DriverPolicy{"d": {Repair: Containers}} }
	busy := func(kind volume.MountKind, path string) func(*situation) {
		return func(s *situation) { s.calls = []registry.OverdueCall{{Call: registry.Call{Kind: kind, Path: path}}} }
	}
	unstaged := func(s *situation) { s.volume.Mounts = s.volume.Mounts[1:]; s.volume.Mounts[0].Type = "fuse" }
	aside := func(path string) setAside {
		return setAside{{part{paths: []string{path}}, &Skip{Cause: event.DaemonHung}}}
	}
	const everything = "staging a b in-a in-b"

	for name, tc := range map[string]struct {
		change func(*situation)
		want   string
		skip   event.Cause
	}{
		"disconnected":               {all(fault(event.Disconnected)), everything, ""},
		"stale":                      {all(fault(event.Stale)), everything, ""},
		"unreachable":                {all(fault(event.Unreachable)), everything, ""},
		"I/O error":                  {all(fault(event.IOError)), everything, ""},
		"not mounted":                {all(fault(event.NotMounted)), everything, ""},
		"slow":                       {all(fault(event.Slow)), "", event.NotRepairable},
		"read-only":                  {all(fault(event.ReadOnly)), "", event.NotRepairable},
		"access denied":              {all(fault(event.AccessDenied)), "", event.NotRepairable},
		"hung within grace":          {all(hungFor(59 * time.Second)), "", event.HangGrace},
		"hung past grace":            {all(hungFor(time.Minute)), everything, ""},
		"not yet reported":           {func(s *situation) { s.volume.Condition = volume.Healthy }, "", ""},
		"not named":                  {func(s *situation) { s.allowed = false }, "", event.ReportOnly},
		"paused":                     {func(s *situation) { s.policy.Paused = true }, "", event.Paused},
		"damaged state":              {func(s *situation) { s.volume.StateError = io.ErrUnexpectedEOF }, "", event.StateUnusable},
		"block-backed":               {func(s *situation) { s.volume.Mounts[0].BlockBacked = true }, "", event.BlockBacked},
		"never seen":                 {func(s *situation) { s.volume.Mounts[0].Type = "" }, "", event.BlockBacked},
		"seen by an earlier attempt": {func(s *situation) { s.volume.Mounts[0].Type, s.resumed = "", true }, everything, ""},
		"all namespaces in":          {func(s *situation) { s.policy.Namespaces = []string{"a", "b"} }, everything, ""},
		"one namespace out":          {func(s *situation) { s.policy.Namespaces = []string{"a"} }, "", event.NamespaceExcluded},
		"one pod leaving":            {func(s *situation) { s.volume.Mounts[1].Pod.State = volume.PodLeaving }, "staging b in-b", event.PodTerminating},
		"all pods leaving": {func(s *situation) {
			s.volume.Mounts[1].Pod.State, s.volume.Mounts[2].Pod.State = volume.PodLeaving, volume.PodLeaving
		}, "", event.PodTerminating},
		"one target dead": {func(s *situation) {
			s.volume.Mounts[0].Health, s.volume.Mounts[1].Health, s.volume.Binds[0].Health = volume.Health{}, volume.Health{}, volume.Health{}
		}, "b in-b", ""},
		"stale bind": {hostRepaired, "in-a", ""},
		"hung bind within grace": {func(s *situation) {
			hostRepaired(s)
			s.volume.Binds[0].HungSince = now
		}, "", event.HangGrace},
		"one hang is younger": {func(s *situation) {
			all(hungFor(time.Minute))(s)
			s.volume.Mounts[2].Health = hungFor(time.Second)
		}, "", event.HangGrace},
		"driver's to repair":  {containersMode, "", event.LeftToDriver},
		"driver has repaired": {func(s *situation) { containersMode(s); hostRepaired(s) }, "in-a", ""},
		"driver left its staging path dead": {func(s *situation) {
			containersMode(s)
			hostRepaired(s)
			s.volume.Mounts[0].Health = fault(event.Disconnected)
		}, "in-a", event.LeftToDriver},
		"deleted":          {all(fault(event.Deleted)), "", event.NotRepairable},
		"probe file fails": {all(fault(event.ProbeFileFailed)), "", event.NotRepairable},
		"submount is dead": {all(fault(event.SubmountFailed)), "", event.NotRepairable},
		"stale bind while the probe file fails": {func(s *situation) {
			hostRepaired(s)
			s.volume.Mounts[1].Health = fault(event.ProbeFileFailed)
		}, "in-a", event.NotRepairable},
		"unknown driver":        {func(s *situation) { s.volume.ID.Driver = volume.UnknownDriver }, "", event.NoRequest},
		"target is a link":      {func(s *situation) { s.volume.Mounts[1].Linked = true }, "staging b in-b", event.TargetIsLink},
		"evicted CephFS client": {evicted, "", event.ClientFenced},
		"evicted, and allowed back": {func(s *situation) {
			evicted(s)
			s.policy.Drivers = map[string]DriverPolicy{"d": {RemountFenced: true}}
		}, everything, ""},
		"other refusals are not allowed back": {func(s *situation) {
			all(fault(event.AccessDenied))(s)
			s.policy.Drivers = map[string]DriverPolicy{"d": {RemountFenced: true}}
		}, "", event.NotRepairable},
		"blocklisted CephFS client": {func(s *situation) { evicted(s); all(fault(event.Disconnected))(s) }, "", event.ClientFenced},
		"staging lost, and a read-only target works": {func(s *situation) {
			all(volume.Health{})(s)
			s.volume.Mounts[0].Reason = event.NotMounted
			s.volume.Mounts[1].StagedAt, s.volume.Mounts[1].Layers, s.volume.Mounts[1].ReadOnly = ".", 1, true
		}, "", event.NotRepairable},
		"staging lost, and a terminating pod's target hangs": {func(s *situation) {
			all(fault(event.NotMounted))(s)
			m := &s.volume.Mounts[1]
			m.StagedAt, m.Layers, m.Pod.State, m.Health = ".", 1, volume.PodLeaving, hungFor(time.Hour)
		}, "", event.NotRepairable},
		"target on an old tmpfs": {func(s *situation) {
			all(volume.Health{})(s)
			s.volume.Mounts[1].Type, s.volume.Mounts[1].Reason = "tmpfs", event.StaleBind
		}, "", event.NotRepairable},
		"writer on an old staged tmpfs": {func(s *situation) {
			hostRepaired(s)
			s.volume.Mounts[1].Type, s.volume.Mounts[1].StagedAt, s.volume.Binds[0].Device = "tmpfs", ".", 2
		}, "", event.NotRepairable},
		"new tmpfs is empty": {func(s *situation) { hostRepaired(s); s.volume.Mounts[1].Empty = true }, "", event.LeftToDriver},
		"containers of a pod that is leaving": {func(s *situation) {
			s.volume.Mounts[1].Pod.State, s.volume.Mounts[1].StagedAt, s.volume.Binds[0].Container.ID = volume.PodLeaving, ".", "c"
		}, "staging b in-a in-b", event.PodTerminating},
		"kubelet has a call for one target":       {busy(volume.Target, "a"), "staging b in-b", event.KubeletCall},
		"kubelet has a call for a new pod":        {busy(volume.Target, "c"), everything, ""},
		"kubelet has a call for the staging path": {busy(volume.Staging, "staging"), "", event.KubeletCall},
		"a pod that leaves hides no other cause": {func(s *situation) {
			busy(volume.Target, "b")(s)
			s.volume.Mounts[1].Pod.State = volume.PodLeaving
		}, "", event.KubeletCall},
		"one daemon of two is set aside": {func(s *situation) { unstaged(s); s.aside = aside("a") }, "b in-b", event.DaemonHung},
		"an unmounted path waits for a silent server too": {func(s *situation) {
			unstaged(s)
			s.aside = aside("a")
			s.volume.Mounts[0].Health, s.volume.Mounts[0].Server, s.volume.Mounts[1].Reason = hungFor(time.Hour), "nas:2049", event.NotMounted
		}, "", event.DaemonHung},
		"one server at a time": {func(s *situation) { unstaged(s); s.servers = servers{"b": {Fingerprint: "1"}} }, "a in-a", ""},
		"a younger hang on another server": {func(s *situation) {
			all(hungFor(time.Minute))(s)
			unstaged(s)
			s.servers, s.volume.Mounts[1].Health = servers{"b": {Fingerprint: "1"}}, hungFor(time.Second)
		}, "a in-a", event.HangGrace},
		"credentials were refused": {func(s *situation) { s.refusal = &Skip{Cause: event.AttemptsFail} }, "", event.AttemptsFail},
		"a stale bind needs none":  {func(s *situation) { hostRepaired(s); s.refusal = &Skip{Cause: event.AttemptsFail} }, "in-a", ""},
		"JuiceFS by default":       {func(s *situation) { s.volume.ID.Driver = "csi.juicefs.com" }, "", event.LeftToDriver},
		"JuiceFS by choice": {func(s *situation) {
			s.volume.ID.Driver, s.policy.Drivers = "csi.juicefs.com", map[string]DriverPolicy{"csi.juicefs.com": {Repair: Remount}}
		}, everything, ""},
	} {
		target := func(name string) volume.Mount {
			return volume.Mount{Kind: volume.Target, Path: name, Pod: volume.Pod{UID: name, Names: volume.Names{Namespace: name}}}
		}
		bind := func(name string) volume.Bind {
			return volume.Bind{Placement: volume.Placement{Path: "in-" + name}, Origin: volume.Origin{Target: name}}
		}
		s := situation{allowed: true, hangGrace: time.Minute, now: now, volume: volume.Volume{
			ID: volume.ID{Driver: "d"}, Condition: volume.Unhealthy,
			Mounts: []volume.Mount{{Kind: volume.Staging, Path: "staging", Type: "fuse"}, target("a"), target("b")},
			Binds:  []volume.Bind{bind("a"), bind("b")},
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

func TestEvictedClientStalls(t *testing.T) { assert.True(t, stalls(event.ClientFenced)) }
