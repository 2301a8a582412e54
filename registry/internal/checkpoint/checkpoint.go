package checkpoint

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

type podEntry struct {
	Target string `json:"target"`
	observed.Stored
}

func bindsKind() kind[volume.Bind] {
	return kind[volume.Bind]{"containers", func(b volume.Bind) string { return b.Target }}
}

func podsKind() kind[podEntry] {
	return kind[podEntry]{"pods", func(e podEntry) string { return e.Target }}
}

// Checkpoint is the files of one volume. Without a StateDir it does nothing. It is not for concurrent use.
type Checkpoint struct {
	Volume   volume.ID
	StateDir string
	Events   event.Sink

	binds  file[volume.Bind]
	pods   file[podEntry]
	outage outageFile
}

// Load reads the files, unless that has been done. It returns why one cannot be read.
func (c *Checkpoint) Load() error {
	if c.StateDir != "" {
		c.binds.load(bindsKind(), c)
		c.pods.load(podsKind(), c)
		c.outage.loadOnce(c)
	}
	return cmp.Or(c.binds.unreadable, c.pods.unreadable)
}

// Restore adds to a record what an earlier run knew of it. It touches no file.
func (c *Checkpoint) Restore(r *observed.Record) {
	if binds := c.binds.take(bindsKind(), r.Path); len(binds) > 0 {
		r.Binds = slices.Concat(r.Binds, binds)
	}
	for _, e := range c.pods.take(podsKind(), r.Path) {
		r.Stored = e.Stored
	}
}

// Save writes the files that have changed.
func (c *Checkpoint) Save(paths []*observed.Path) {
	var binds []volume.Bind
	var pods []podEntry
	for _, p := range paths {
		if p.Genuine().BlockBacked() { // whoever finds a stored bind takes its volume not to be on a disk
			continue
		}
		for _, bind := range p.Binds {
			bind.Health, bind.Container.PIDs, bind.Dead, bind.Bare = volume.Health{}, nil, false, false
			binds = append(binds, bind)
		}
		if p.Kind == volume.Target && !reflect.DeepEqual(p.Stored, observed.Stored{}) {
			pods = append(pods, podEntry{p.Path, p.Stored})
		}
	}
	// In this order, an old mount is on record before the bind that it was is forgotten.
	c.pods.save(podsKind(), c, pods)
	c.binds.save(bindsKind(), c, binds)
}

// Sweep returns the binds that an earlier run knew, at target paths that kubelet
// has not given up. It removes the files of volumes that have left.
func Sweep(stateDir string, events event.Sink) []volume.Bind {
	if stateDir == "" {
		return nil
	}
	podsKind().sweep(stateDir, events)
	outagesKind().sweep(stateDir, events)
	return bindsKind().sweep(stateDir, events)
}
