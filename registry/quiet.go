package registry

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// calmAfter is how long nothing must have happened to a volume before a poll only probes it.
	calmAfter = 15 * time.Second
	// rereadEvery bounds how long its containers' tables then go unread. Only a
	// privileged process can change those without the host's table or /proc showing it.
	rereadEvery = 2 * time.Minute
)

// quiet is what lets an idle volume cost one probe, and nothing for each pod.
type quiet struct {
	// stirred is when the volume was last woken by anything but the poll.
	stirred time.Time
	// lead, if set, speaks for the whole volume until the next full check is due.
	lead *subject
	due  time.Time
}

// noteQuiet follows a full check. The caller holds v.mu.
func (vol *tracked) noteQuiet(looks []*look) {
	vol.lead = nil
	if vol.last.Condition != Healthy || !vol.suspected.IsZero() || vol.last.StateError != nil || len(looks) != len(vol.records) {
		return
	}
	entry := looks[0].entry.Entry
	if entry.IsNFS() || slices.ContainsFunc(looks, func(l *look) bool {
		return !l.mounted || !l.verdict.known || l.verdict.Faulty() || l.entry.Device != entry.Device ||
			slices.ContainsFunc(l.binds, func(b Bind) bool { return b.Device != entry.Device })
	}) {
		return
	}
	vol.lead = &subject{look: &look{live: looks[0].live, record: record{path: looks[0].path}}, entry: entry}
	// At random within the limit, so that volumes do not all fall due at one tick.
	vol.due = time.Now().Add(rereadEvery/2 + rand.N(rereadEvery/2))
}

// stillWell probes a volume to which nothing has happened, and reports whether that was enough.
func (v *Volumes) stillWell(ctx context.Context, vol *tracked) bool {
	v.mu.Lock()
	lead, calm := vol.lead, time.Now().Before(vol.due) && time.Since(vol.stirred) > calmAfter
	v.mu.Unlock()
	if lead == nil || !calm {
		return false
	}
	result := v.ask(ctx, vol, lead)
	if result.Err != nil {
		return false
	}
	v.mu.Lock()
	vol.last.Usage, vol.last.ProbeTime = result.Usage, result.Took
	current := vol.last
	v.mu.Unlock()
	v.notify(current)
	return true
}
