package classify

import (
	"cmp"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// scene is a staged FUSE volume with two pods, each with one container, all of which have just answered.
type scene struct {
	staging, a, b *observed.Path
	paths         []*observed.Path
	context       Context
	before        Before
}

func newScene() *scene {
	entry := mount.Entry{Device: 1, Root: "/", Type: "fuse"}
	path := func(kind volume.MountKind, name string) *observed.Path {
		p := &observed.Path{Probe: &watcher.Result{}, OwnProbe: true}
		p.Place, p.State = observed.Place{Kind: kind, Path: name}, observed.Published
		p.Top, p.Mounted, p.Answered, p.Status.Condition = mount.Stack{Entry: entry}, true, true, volume.Healthy
		if kind == volume.Target {
			p.Pod, p.Processes.Containers, p.StagedAt = name, []proc.Container{{}}, "."
			p.Seen = []observed.Bind{{Entry: entry, Probe: p.Probe, OwnProbe: true, Bind: volume.Bind{Device: 1, Verified: true}}}
		}
		return p
	}
	s := &scene{staging: path(volume.Staging, "staging"), a: path(volume.Target, "a"), b: path(volume.Target, "b")}
	s.paths, s.context.Now, s.before.Condition = []*observed.Path{s.staging, s.a, s.b}, time.Unix(1000, 0), volume.Healthy
	return s
}

func (s *scene) answer(result watcher.Result) {
	for _, p := range s.paths {
		p.Probe = &result
		for i := range p.Seen {
			p.Seen[i].Probe = &result
		}
	}
}

func (s *scene) each(do func(*observed.Path)) {
	for _, p := range s.paths {
		do(p)
	}
}

func failure(reason event.Reason) watcher.Result {
	return watcher.Result{Reason: reason, Err: os.ErrInvalid, Took: 5 * time.Second}
}

func TestConditionFollowsFromObservations(t *testing.T) {
	all := func(result watcher.Result) func(*scene) { return func(s *scene) { s.answer(result) } }
	hung := all(failure(event.Unresponsive))
	late := func(result watcher.Result) func(*scene) {
		return func(s *scene) {
			hung(s)
			result.Took = 10 * time.Second
			s.context.Late = map[uint64]watcher.Result{1: result}
		}
	}
	inOutage := func(s *scene, pods ...string) {
		s.before = Before{Condition: volume.Unhealthy, Health: volume.Health{Reason: event.Disconnected}, OutagePods: pods}
	}
	neverAnswered := func(s *scene) { s.each(func(p *observed.Path) { p.Answered, p.Status = false, observed.Status{} }) }
	alone := func(s *scene) { s.paths, s.a.StagedAt = []*observed.Path{s.a}, "" }
	noContainers := func(p *observed.Path) { p.Seen, p.Processes = nil, proc.Pod{} }
	unlinked := &watcher.Result{Usage: watcher.Usage{Root: watcher.Root{Unlinked: true}}}
	dead := new(failure(event.Disconnected))

	for name, tc := range map[string]struct {
		change    func(*scene)
		condition volume.Condition // Unhealthy if there is a reason
		reason    event.Reason
		settling  bool
	}{
		"all answer":              {change: func(*scene) {}, condition: volume.Healthy},
		"dead":                    {change: all(*dead), reason: event.Disconnected},
		"deleted":                 {change: all(failure(event.Deleted)), reason: event.Deleted},
		"hung":                    {change: hung, reason: event.Unresponsive},
		"answered late":           {change: late(watcher.Result{}), reason: event.Slow},
		"failed late":             {change: late(failure(event.Unreachable)), reason: event.Unreachable},
		"an old mount died late":  {change: late(*dead), reason: event.Unresponsive},
		"not understood":          {change: all(watcher.Result{Err: unix.EPROTO}), condition: volume.Unknown},
		"one path not understood": {change: func(s *scene) { s.b.Probe = &watcher.Result{Err: unix.EPROTO} }, condition: volume.Unknown},
		"not understood in an outage": {change: func(s *scene) {
			inOutage(s, "a", "b")
			neverAnswered(s)
			s.answer(watcher.Result{Err: unix.EPROTO})
		}, reason: event.Disconnected},
		"moved just now": {change: all(watcher.Result{Err: watcher.ErrMoved}), condition: volume.Healthy},
		"moved for good": {change: func(s *scene) {
			s.answer(watcher.Result{Err: watcher.ErrMoved})
			s.each(func(p *observed.Path) { p.MovedSince = time.Unix(1, 0) })
		}, condition: volume.Unknown},
		"refused since":  {change: all(failure(event.AccessDenied)), reason: event.AccessDenied},
		"always refused": {change: func(s *scene) { neverAnswered(s); s.answer(failure(event.AccessDenied)) }, condition: volume.Unknown},
		"CephFS evicted before we started": {change: func(s *scene) {
			neverAnswered(s)
			s.answer(failure(event.AccessDenied))
			s.each(func(p *observed.Path) { p.Top.Type = "ceph" })
		}, reason: event.AccessDenied},
		"daemon may be in a sidecar": {change: func(s *scene) { alone(s); neverAnswered(s); hung(s); s.a.Seen = nil }, condition: volume.Unknown},
		"a failover has left it behind": {change: func(s *scene) {
			alone(s)
			neverAnswered(s)
			hung(s)
			s.a.Seen, s.context.Superseded = nil, []uint64{s.a.Top.Device}
		}, reason: event.Unresponsive},
		"and the application runs":             {change: func(s *scene) { alone(s); neverAnswered(s); hung(s) }, reason: event.Unresponsive},
		"staged, and never answered":           {change: func(s *scene) { neverAnswered(s); hung(s); s.each(noContainers) }, reason: event.Unresponsive},
		"read-only since":                      {change: func(s *scene) { s.a.Writable, s.a.Top.SuperOptions = true, "ro" }, reason: event.ReadOnly},
		"always read-only":                     {change: func(s *scene) { s.a.Top.SuperOptions = "ro" }, condition: volume.Healthy},
		"probe file fails":                     {change: func(s *scene) { s.context.File, s.a.FileProbe = "f", new(failure(event.IOError)) }, reason: event.ProbeFileFailed},
		"probe file never existed":             {change: func(s *scene) { s.context.File, s.a.FileProbe = "f", &watcher.Result{} }, condition: volume.Healthy},
		"probe file is gone":                   {change: func(s *scene) { s.context.File, s.a.FileRead, s.a.FileProbe = "f", "f", &watcher.Result{} }, condition: volume.Unknown},
		"submount is dead":                     {change: func(s *scene) { s.a.SubmountProbe = dead }, reason: event.SubmountFailed},
		"vanished":                             {change: func(s *scene) { s.a.Mounted, s.a.Missing, s.a.Probe = false, true, nil }, reason: event.NotMounted},
		"placeholder":                          {change: func(s *scene) { s.a.Substitute = true }, reason: event.NotMounted},
		"one target left on a dead filesystem": {change: func(s *scene) { s.a.Probe, s.a.Seen[0].Probe = dead, dead }, reason: event.StaleBind},
		"split between two that work":          {change: func(s *scene) { s.a.Top.Device, s.a.Seen[0].Device = 2, 2 }, reason: event.StaleBind},
		"a driver that publishes another filesystem": {change: func(s *scene) {
			for _, p := range s.paths[1:] {
				p.Top.Device, p.Seen[0].Device, p.StagedAt = 2, 2, ""
			}
		}, condition: volume.Healthy},
		"container on an old mount that works":    {change: func(s *scene) { s.a.Seen[0].Device = 2 }, reason: event.StaleBind},
		"container on a look-alike that works":    {change: func(s *scene) { s.a.Seen[0].Device, s.a.Seen[0].Verified = 2, false }, condition: volume.Healthy},
		"container on a deleted directory":        {change: func(s *scene) { s.a.Seen[0].Probe, s.a.Seen[0].Entry.Type = unlinked, "xfs" }, reason: event.StaleBind},
		"on one that FUSE once failed to look up": {change: func(s *scene) { s.a.Seen[0].Probe = unlinked }, condition: volume.Healthy},
		"an init container's deleted subPath":     {change: func(s *scene) { s.a.Seen[0].Probe, s.a.Seen[0].Unused = new(failure(event.Deleted)), true }, condition: volume.Healthy},
		"always refused, and back after a hang": {change: func(s *scene) {
			inOutage(s, "a", "b")
			s.each(func(p *observed.Path) {
				p.Answered, p.Status = false, faulty(volume.Health{Reason: event.Unresponsive})
			})
			s.answer(failure(event.AccessDenied))
		}, condition: volume.Unknown},
		"a pod holds the old mount": {change: func(s *scene) { inOutage(s, "a", "b"); s.a.Fault.Cause = event.OpenFiles }, condition: volume.Impaired},
		"may be a teardown": {change: func(s *scene) {
			s.answer(*dead)
			s.each(func(p *observed.Path) { noContainers(p); p.State = observed.Discovered })
		}, condition: volume.Healthy, settling: true},
		"unpublish fails, and the dead mount stays": {change: func(s *scene) {
			inOutage(s, "a")
			s.a.State, s.a.Probe = observed.Unpublishing, dead
		}, reason: event.StaleBind},
		"and the other pod has been repaired": {change: func(s *scene) {
			inOutage(s, "a", "b")
			s.a.State, s.a.Probe, s.a.Fault.Cause = observed.Unpublishing, dead, event.PodTerminating
		}, condition: volume.Impaired},
		"no pod is left": {change: func(s *scene) { inOutage(s, "a"); s.paths = s.paths[:1]; s.answer(*dead) }, condition: volume.Unknown},
	} {
		s := newScene()
		tc.change(s)
		Paths(s.paths, s.context)
		s.each(func(p *observed.Path) { p.Binds = p.CurrentBinds() })
		got := Volume(s.paths, s.before)
		assert.Equal(t, cmp.Or(tc.condition, volume.Unhealthy), got.Condition, name)
		assert.Equal(t, tc.reason, got.Health.Reason, name)
		assert.Equal(t, tc.settling, got.SettlesIn > 0, name)
		if got.Condition == volume.Unknown {
			assert.NotEmpty(t, got.Health.Error, name)
		}
	}
}

func TestHangDatesFromItsFirstProbeUnlessThatWasAnswered(t *testing.T) {
	first, second := time.Unix(1, 0), time.Unix(2, 0)
	for lateBy, want := range map[time.Duration]time.Time{0: first, time.Second: second} {
		s := newScene()
		s.context.Late = map[uint64]watcher.Result{1: {Took: lateBy}}
		for _, began := range []time.Time{first, second} {
			s.answer(watcher.Result{Reason: event.Unresponsive, Err: os.ErrDeadlineExceeded, Began: began, Took: time.Hour})
			Paths(s.paths, s.context)
		}
		assert.Equal(t, want, s.a.Status.HungSince)
	}
}
