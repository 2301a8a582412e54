package registry

import (
	"context"
	"slices"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// look is one check's view of one record. A check works on copies, so that no
// lock is held while it reads /proc or waits for a server.
type look struct {
	live *record
	record
	processes proc.Pod
	state     PodState
	seen      []sighting
	// unread holds the notes on containers whose table could not be read this time.
	unread []Bind
	// gone is true if the path is no longer the volume's.
	gone bool
}

// check reads the truth about one volume, reports what has changed, and returns
// it. The caller holds the volume's turn.
func (v *Volumes) check(ctx context.Context, vol *tracked) Volume {
	v.loadNotes(vol)
	looks, measured := v.examine(ctx, vol)
	// A fault is not reported with a pod left out, whose mount waits for a paced scan.
	if slices.ContainsFunc(looks, (*look).faulty) && slices.ContainsFunc(looks, (*look).unseen) && v.scan() == nil {
		looks, measured = v.examine(ctx, vol)
	}
	if ctx.Err() != nil {
		current, _ := v.Get(vol.id)
		return current
	}
	v.nameFaulty(ctx, looks)

	current, events := v.conclude(vol, looks, measured)
	for _, e := range events {
		v.opts.Events.Emit(e)
	}
	v.storeNotes(vol, current)
	v.notify(current)
	return current
}

// examine reads the containers before the probes: only an answer that comes later
// shows that what was read is the state of a working volume.
func (v *Volumes) examine(ctx context.Context, vol *tracked) ([]*look, measurement) {
	looks := v.looksAt(vol)
	// Containers are judged against the host's mount, so that cannot wait for a paced scan.
	if slices.ContainsFunc(looks, func(l *look) bool { return l.unseen() && len(l.processes.Containers) > 0 }) && v.scan() == nil {
		looks = v.looksAt(vol)
	}
	v.sightBinds(looks)
	for _, l := range looks {
		if !l.mounted {
			v.judgeMissing(l)
		}
	}
	return looks, v.probe(ctx, vol, looks)
}

func (v *Volumes) notify(current Volume) {
	for _, notice := range v.subscribers {
		notice(current)
	}
}

func (v *Volumes) copyRecords(vol *tracked) []*look {
	v.mu.Lock()
	defer v.mu.Unlock()
	looks := make([]*look, len(vol.records))
	for i, r := range vol.records {
		looks[i] = &look{live: r, record: *r}
	}
	return looks
}

func (v *Volumes) looksAt(vol *tracked) []*look {
	looks := v.copyRecords(vol)
	for _, l := range looks {
		if l.pod != "" {
			l.state, l.processes = v.podState(l.pod), v.pods.Get(l.pod)
		}
	}
	return looks
}

func (v *Volumes) podState(uid string) PodState {
	if uid == "" || v.opts.PodState == nil {
		return PodUnknown
	}
	return v.opts.PodState(uid)
}

// judgeMissing decides whether a path with no mount is a fault or a teardown.
// Kubelet unmounts only after all of a pod's containers have stopped.
func (v *Volumes) judgeMissing(l *look) {
	done, ok := v.touch(l.live)
	if !ok {
		return
	}
	point, err := mount.Stat(l.path)
	done()
	if err != nil {
		return
	}
	if point.Mounted { // the table was read too early, or skipped the line
		v.tableChanged.Send()
		return
	}
	inUse := l.kind == Staging || l.state == PodRunning || len(l.processes.Containers) > 0
	needed := l.expected || (inUse && l.entry.Type != "" && !l.leaving)
	if l.gone = !needed || l.describe(l.state).Abandoned(); !l.gone {
		l.verdict = verdict{known: true, Health: Health{Reason: event.NotMounted, Error: "nothing is mounted at " + l.path}}
	}
}

// nameFaulty asks for names only when they are about to be reported.
func (v *Volumes) nameFaulty(ctx context.Context, looks []*look) {
	if v.opts.Describe == nil || !slices.ContainsFunc(looks, (*look).faulty) {
		return
	}
	for _, l := range looks {
		if l.pod != "" && (l.names.Name == "" || (l.names.Claim == "" && !l.ephemeral)) {
			if names := v.opts.Describe(ctx, l.describe(l.state)); names.Name != "" {
				l.names = names
			}
		}
	}
}

func (l *look) faulty() bool {
	return !l.gone && !l.leaving &&
		(l.verdict.Faulty() || slices.ContainsFunc(l.seen, func(s sighting) bool { return s.Faulty() }))
}
