package probing

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Round is one check's probes.
type Round struct {
	// Ask probes on behalf of a path. It returns nil if the path may not be touched now.
	Ask func(*observed.Path, watcher.Target) *watcher.Result
	// File is the driver's probe file, if it has one.
	File string
	// Thorough has every directory that is mounted asked. Otherwise one is, chosen by Turn.
	Thorough bool
	Turn     int
	// Automounts has submounts below autofs asked too, which puts their expiry off.
	Automounts bool
	// Nonce makes a name that no earlier run of the monitor has looked up.
	Nonce string
}

// Run probes each of the volume's filesystems, side by side, and stores the results in the paths.
func (r Round) Run(paths []*observed.Path) {
	groups := filesystems(paths)
	var probes sync.WaitGroup
	for i, members := range groups {
		if i < len(groups)-1 {
			probes.Go(func() { r.askFilesystem(members) })
		} else {
			r.askFilesystem(members)
		}
	}
	probes.Wait()
}

// askFilesystem probes the first member that can be probed. If that fails, its answer stands for all, so that
// a hung filesystem costs one thread. If not, whatever else can fail by itself is asked as well.
func (r Round) askFilesystem(members []member) {
	var answer *watcher.Result
	i := slices.IndexFunc(members, func(m member) bool {
		if result := r.ask(m); result != nil {
			answer = result
		}
		return answer != nil && !errors.Is(answer.Err, watcher.ErrMoved)
	})
	if i < 0 {
		for _, m := range members {
			m.store(answer, false)
		}
		return
	}
	lead, rest := members[i], members[i+1:]
	spread := func(result *watcher.Result) {
		for _, m := range members[i:] {
			m.store(result, m.sameDirectory(lead))
		}
		for _, m := range members[:i] {
			if m.path.State == observed.Unpublishing { // kubelet has it, and it is still there
				m.store(result, false)
			}
		}
	}
	spread(answer)
	// A stale NFS mount and its fresh successor look the same in the table. And a directory can be deleted alone.
	if answer.Err != nil && answer.Reason != event.Deleted && (answer.Reason != event.Stale || !lead.entry.IsNFS()) {
		return
	}
	r.Thorough = r.Thorough || answer.Err != nil
	failure := r.askDirectories(lead, rest)
	if failure == nil && answer.Err == nil {
		failure = r.askInside(members[i:])
	}
	switch {
	case failure == nil:
	case failure.directory && (failure.Reason == event.Unresponsive || failure.Reason == event.Unreachable):
		spread(failure.Result) // the server went silent after the first had its answer
	case answer.Err == nil:
		if again := r.ask(lead); again != nil && again.Reason != "" { // or failed in another way
			spread(again)
			if r.Thorough = true; again.Reason == event.Stale {
				r.askDirectories(lead, rest)
			}
		}
	}
}

// failure is a probe that failed after the lead's.
type failure struct {
	*watcher.Result
	// directory is true if it was of the same filesystem's own mounts.
	directory bool
}

func (r Round) askDirectories(lead member, rest []member) (failed *failure) {
	others := distinct(lead, rest)
	if !r.Thorough && len(others) > 0 {
		others = others[r.Turn%len(others):][:1]
	}
	for _, same := range others {
		for _, m := range same {
			result := r.ask(m)
			if result == nil || (errors.Is(result.Err, watcher.ErrMoved) && len(same) > 1) {
				continue
			}
			for _, each := range same {
				each.store(result, true)
			}
			if result.Reason != "" {
				failed = &failure{result, true}
			}
			if result.Reason == event.Unresponsive || result.Reason == event.Unreachable {
				return failed
			}
			break
		}
	}
	return failed
}

// askInside reads the probe file, and probes submounts and overlays, of a filesystem that has just answered.
func (r Round) askInside(members []member) (failed *failure) {
	var file *watcher.Result
	submounts := map[uint64]*watcher.Result{}
	note := func(result *watcher.Result) (bad bool) {
		if bad = result != nil && result.Reason != ""; bad {
			failed = &failure{Result: result}
		}
		return bad
	}
	for _, m := range members {
		p := m.path
		if m.bind != nil || p.Kind != volume.Target {
			continue
		}
		if r.File != "" && (file == nil || errors.Is(file.Err, watcher.ErrMoved)) {
			if file = r.Ask(p, fileTarget(p, r.File)); file != nil && file.Err != nil {
				file.Err = fmt.Errorf("reading the probe file %s: %w", r.File, file.Err)
			}
		}
		p.FileProbe = file
		note(file)
		for _, sub := range p.Submounts {
			if sub.Automounted && !r.Automounts {
				continue
			}
			if submounts[sub.Device] == nil {
				submounts[sub.Device] = r.Ask(p, targetOf(sub.Entry, sub.Path, 0))
			}
			if result := submounts[sub.Device]; result != nil && result.Reason != event.AccessDenied && note(result) {
				named := *result
				named.Err = fmt.Errorf("the mount at %s is %s: %w", sub.Path, result.Reason, result.Err)
				p.SubmountProbe = &named
				break // the next may lie below it
			}
		}
		for i, overlay := range p.Overlays {
			// An overlay's root answers from its top layer, and a name that is not cached is looked for in all.
			target := targetOf(overlay.Entry, overlay.Path, overlay.PID)
			target.File = fmt.Sprintf(".csi-medic-%s-%d-%t", r.Nonce, p.Epoch, p.Replaced)
			p.Overlays[i].Probe = r.Ask(p, target)
			note(p.Overlays[i].Probe)
		}
	}
	return failed
}

func (r Round) ask(m member) *watcher.Result {
	target, ok := m.target()
	if !ok {
		return nil
	}
	result := r.Ask(m.path, target)
	if m.bind != nil && m.bind.Enclosed && result != nil && result.Err != nil && result.Reason != event.Stale {
		return nil // it may be the failure of the volume above
	}
	return result
}
