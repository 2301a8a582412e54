package recover

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestGlobStarMatchesSlashes(t *testing.T) {
	for glob, want := range map[string]bool{"*fs-0123*": true, "*": true, "efs:fs-012?:*": true, "fs-0123*": false, "efs.*": false, "[": false} {
		rule := Failover{Driver: "d", Volumes: glob}
		assert.Equal(t, want, rule.Matches(volume.ID{Driver: "d", Handle: "efs:fs-0123:/a/b"}), glob)
		assert.False(t, rule.Matches(volume.ID{Driver: "other", Handle: "efs:fs-0123:/a/b"}))
	}
}

func TestAlternativeChangesOnlyWhatItNames(t *testing.T) {
	original := map[string]string{"keep": "1", "drop": "2", "ip": "old"}
	v := &csi.VolumeCapability_MountVolume{MountFlags: []string{"hard,vers=4.1", `context="a,vers"`}}
	alt := Alternative{VolumeContext: map[string]*string{"drop": nil, "ip": new("new")}, MountOptions: []string{"vers=4.2"}}
	assert.Equal(t, map[string]string{"keep": "1", "ip": "new"}, alt.apply(original, v))
	assert.Equal(t, []string{"hard", `context="a,vers"`, "vers=4.2"}, v.GetMountFlags())
	assert.Equal(t, "old", original["ip"])
}

func TestAlternativeOverridesTheMountOptionNamedLikeItsKey(t *testing.T) {
	mnt := &csi.VolumeCapability_MountVolume{MountFlags: []string{"tls,mounttargetip=10.0.1.5", "AZ=a", "iam"}}
	alt := Alternative{VolumeContext: map[string]*string{"mounttargetip": new("10.0.2.5"), "az": nil}}
	assert.Equal(t, map[string]string{"mounttargetip": "10.0.2.5"}, alt.apply(nil, mnt))
	assert.Equal(t, []string{"tls", "iam"}, mnt.GetMountFlags())
}

func TestServerIsChosenOnlyWithAReasonToExpectSuccess(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	// Policy.Validate would refuse these as alternatives, and a mount's own counts as a tunnel.
	up, down := listener.Addr().String(), "127.0.0.1:0"
	rule := func(addresses ...string) (f Failover) {
		for i, address := range addresses {
			f.Alternatives = append(f.Alternatives, Alternative{Address: address, MountOptions: []string{fmt.Sprint("n=", i)}})
		}
		return f
	}
	nth := func(f Failover, n int) *journal.Server {
		return &journal.Server{Number: n, Fingerprint: f.Alternatives[n-1].fingerprint()}
	}
	hung := volume.Mount{Type: "fuse", Health: volume.Health{Reason: event.Unresponsive}}
	tunnel := volume.Mount{Type: "nfs4", Server: up, Health: hung.Health}
	stale := volume.Mount{Health: volume.Health{Reason: event.Stale}}
	two := rule("", "")
	other := func(reason event.Reason, state volume.PodState) volume.Mount {
		return volume.Mount{Path: "/other", Layers: 1, Pod: volume.Pod{State: state}, Health: volume.Health{Reason: reason}}
	}
	failing := func(s journal.Server) journal.Journal {
		return journal.Journal{InUse: s, StayUntil: time.Now().Add(time.Hour)}
	}

	for name, tc := range map[string]struct {
		broken, other volume.Mount
		otherOn       *journal.Server
		rule          Failover
		journal       journal.Journal
		want          int
		skip          event.Cause
	}{
		"hung daemon":                       {broken: hung, skip: event.DaemonHung},
		"first alternative":                 {broken: hung, rule: two, want: 1},
		"another pod's mount works":         {broken: hung, other: other("", volume.PodRunning), rule: two, skip: event.DaemonHung},
		"another pod's mount is slow":       {broken: hung, other: other(event.Slow, volume.PodRunning), rule: two, skip: event.DaemonHung},
		"a pod that is leaving hangs too":   {broken: hung, other: other(event.Unresponsive, volume.PodLeaving), rule: two, want: 1},
		"next after a failure":              {broken: hung, rule: two, journal: journal.Journal{Failed: nth(two, 1)}, want: 2},
		"round again past a hung original":  {broken: hung, rule: two, journal: journal.Journal{Failed: nth(two, 2)}, want: 1},
		"original after the last":           {broken: hung, rule: two, journal: journal.Journal{InUse: *nth(two, 2)}, want: 0},
		"silent alternative is passed":      {broken: hung, rule: rule(down, up), want: 2},
		"no alternative answers":            {broken: hung, rule: rule(down), skip: event.ServerDown},
		"a tunnel's answer is no evidence":  {broken: tunnel, skip: event.LocalTunnel},
		"a tunnel needs an address":         {broken: tunnel, rule: rule("", down), skip: event.LocalTunnel},
		"a tunnel with an answer":           {broken: tunnel, rule: rule("", up), want: 2},
		"no failback for a stale mount":     {broken: stale, rule: two, journal: journal.Journal{InUse: *nth(two, 1)}, want: 1},
		"stale, and the original fails":     {broken: stale, rule: two, journal: journal.Journal{Failed: &journal.Server{}}, want: 1},
		"a failing server has its grace":    {broken: stale, rule: two, journal: failing(journal.Server{}), want: 0},
		"an alternative that answers too":   {broken: stale, rule: rule(up, up), journal: failing(*nth(two, 1)), want: 1},
		"but not one that is silent":        {broken: stale, rule: rule(down, up), journal: failing(*nth(two, 1)), want: 2},
		"a mount that kubelet is removing":  {broken: hung, other: volume.Mount{Path: "/other", Layers: 1, Unmounting: true}, rule: two, want: 1},
		"a part that hangs joins the rest":  {broken: hung, other: other("", volume.PodRunning), otherOn: nth(two, 2), rule: two, want: 2},
		"a part that is stale joins it too": {broken: stale, other: other("", volume.PodRunning), otherOn: nth(two, 2), rule: two, want: 2},
		"the other part is only slow":       {broken: hung, other: other(event.Slow, volume.PodRunning), otherOn: nth(two, 2), rule: two, want: 1},
	} {
		broken := []volume.Mount{tc.broken}
		s := situation{volume: volume.Volume{Mounts: []volume.Mount{tc.broken, tc.other}}, servers: servers{"": tc.journal.InUse, "/other": tc.journal.InUse}}
		if tc.otherOn != nil {
			s.servers["/other"] = *tc.otherOn
		}
		got, err := chooseServer(t.Context(), &tc.journal, broken, s.basis(broken), tc.rule)
		skip, _ := errors.AsType[*Skip](err)
		assert.Equal(t, tc.skip, cmp.Or(skip, &Skip{}).Cause, name)
		assert.Equal(t, tc.want, got.Number, name)
	}
}
