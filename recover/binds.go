package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/csi-medic/csi-medic/recover/internal/deadline"
	"github.com/csi-medic/csi-medic/recover/internal/rebind"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// attemptsForNested is how many attempts wait for a nested volume, before its pod is said to need a restart.
const attemptsForNested = 5

// bindQueue is a repair's work on binds. It keeps the journal's Swaps true.
type bindQueue struct {
	repair *repair
	// pending holds those still to be replaced, and resumed those that an earlier attempt left half replaced.
	pending, resumed []volume.Bind
	tried, replaced  []volume.Bind
	err              error // the first failure
}

func newBindQueue(r *repair) *bindQueue {
	return &bindQueue{repair: r, pending: slices.Clone(r.host.Journal.Swaps), resumed: slices.Clone(r.host.Journal.Swaps)}
}

func among(binds []volume.Bind, b volume.Bind) bool { return slices.ContainsFunc(binds, b.Same) }

func (q *bindQueue) add(binds []volume.Bind) {
	for _, bind := range binds {
		if !among(q.pending, bind) {
			q.pending = append(q.pending, bind)
		}
	}
}

// replace gives some of the pending binds a copy of their source, if that works. A pod that cannot be
// repaired is reported, and is no failure. It takes so little time that it goes on even for a kubelet that waits,
// but only for finishGrace, since the lookup of each subPath may hang.
func (q *bindQueue) replace(ctx context.Context, which func(volume.Bind) bool) {
	r, j := q.repair, q.repair.host.Journal
	var due []volume.Bind
	q.pending = slices.DeleteFunc(q.pending, func(b volume.Bind) bool {
		source, found := r.volume.MountAt(sourceOf(r.volume, b).Target)
		if !which(b) || (found && !r.works(source.Path)) {
			return false
		}
		if found && r.lease.Wanted(source) {
			due = append(due, b)
		}
		return true
	})
	before := j.Swaps
	unfinished := slices.DeleteFunc(slices.Clone(before), func(b volume.Bind) bool { return !among(q.pending, b) && !among(q.tried, b) })
	if j.Swaps = slices.Concat(due, unfinished); len(due) == 0 {
		return
	}
	if err := j.Save(); err != nil {
		j.Swaps, q.err = before, cmp.Or(q.err, err)
		return
	}
	finishing, cancel := withFinishGrace(ctx)
	defer cancel()
	r.holder.Prepare(ctx, r.volume.ID, r.works)
	for _, bind := range due {
		if finishing.Err() != nil { // The next check finds this one stale again.
			if q.err = cmp.Or(q.err, context.Cause(ctx)); among(q.resumed, bind) {
				unfinished = append(unfinished, bind)
			}
		} else if halfDone := q.replaceOne(finishing, bind); halfDone || finishing.Err() != nil {
			unfinished = append(unfinished, bind)
		}
	}
	r.holder.Resume(ctx, r.volume.ID, q.replaced)
	j.Swaps = unfinished
	q.err = cmp.Or(q.err, j.Save())
}

func (q *bindQueue) replaceOne(ctx context.Context, bind volume.Bind) (halfDone bool) {
	r := q.repair
	q.tried = append(q.tried, bind)
	replacer := rebind.Replacer{Probe: r.lease.Probe, OpenBeneath: r.opts.OpenBeneath, Held: r.host.Held}
	request := rebind.Request{
		Bind: bind, Source: sourceOf(r.volume, bind), Resumed: among(q.resumed, bind), WaitForNested: r.outage.attempts < attemptsForNested,
	}
	err := deadline.Call(ctx, r.opts.CallTimeout, "a filesystem on the way", func(ctx context.Context) error { return replacer.Replace(ctx, request) })
	refusal, refused := errors.AsType[*rebind.Refusal](err)
	switch {
	case refused:
		r.outage.obstacle = Skip{Cause: refusal.Cause, Detail: refusal.Detail}
		if r.report.Refused == nil {
			r.report.Refused = map[string]volume.PodFault{}
		}
		r.report.Refused[bind.Pod] = cmp.Or(r.report.Refused[bind.Pod], volume.PodFault{Cause: refusal.Cause, Detail: refusal.Detail})
	case err == nil:
		q.replaced, r.report.Action = append(q.replaced, bind), cmp.Or(r.report.Action, event.ActionContainers)
	case !errors.Is(err, rebind.ErrGone):
		q.err = cmp.Or(q.err, fmt.Errorf("replacing %s in pod %s: %w", bind.Path, r.volume.PodName(bind.Pod), err))
	}
	return refused && refusal.HalfDone
}
