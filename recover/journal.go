package recover

import (
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	journalKind    = "repairs"
	journalVersion = 1
)

// journal is what a successor needs to finish or undo a repair of one volume.
// It is written before each step that it speaks of, under the driver's lock.
type journal struct {
	Volume registry.VolumeID `json:"volume"`
	// Sites are the volume's paths at the last attempt.
	Sites []site `json:"sites,omitempty"`
	// Repairing is true from the first attempt until the volume works.
	Repairing bool `json:"repairing,omitempty"`
	// Open holds the paths that the attempt under way may leave bare, and Trying its server.
	Open   []site `json:"open,omitempty"`
	Trying server `json:"trying,omitzero"`
	// Doubts are the mount calls that may yet land.
	Doubts []doubt `json:"doubts,omitempty"`
	// Unmounting holds the unpublish and unstage calls to which the driver has not answered.
	Unmounting []doubt `json:"unmounting,omitempty"`
	// Superseded holds the devices of mounts that were replaced while they might still work.
	Superseded []uint64 `json:"superseded,omitempty"`
	// Swaps holds the binds that the attempt under way may leave half replaced.
	Swaps []registry.Bind `json:"swaps,omitempty"`

	// InUse is the server that the volume is mounted from. Failed is the last that
	// was tried in vain, and nil if there is none. Original is the first one's address.
	InUse    server  `json:"inUse,omitzero"`
	Failed   *server `json:"failed,omitempty"`
	Original string  `json:"original,omitempty"`
	// Staged names the staging that InUse holds for; see stagedAt.
	Staged time.Time `json:"staged,omitzero"`
}

// site is a staging or a target path.
type site struct {
	Kind registry.MountKind `json:"kind"`
	Path string             `json:"path"`
	Name string             `json:"name,omitempty"`
}

func siteOf(m registry.Mount) site { return site{m.Kind, m.Path, m.Name} }

func (s site) mount() registry.Mount { return registry.Mount{Kind: s.Kind, Path: s.Path, Name: s.Name} }

func sitesOf(mounts []registry.Mount) (sites []site) {
	for _, m := range mounts {
		sites = append(sites, siteOf(m))
	}
	return sites
}

// doubt is a mount call that failed, or whose end nobody saw.
type doubt struct {
	site
	At     time.Time `json:"at"`
	Server server    `json:"server,omitzero"`
	// TimedOut is true unless the driver itself said that it was done.
	TimedOut bool `json:"timedOut,omitempty"`
}

// doubtLife is how long a mount is looked for after its call. It outlasts mount.nfs's own retries.
const doubtLife = 10 * time.Minute

func (j *journal) addDoubt(d doubt) {
	j.Doubts = slices.DeleteFunc(j.Doubts, func(old doubt) bool { return old.Path == d.Path && (d.TimedOut || !old.TimedOut) })
	j.Doubts = append(j.Doubts, d)
}

// interrupted reports whether an attempt ended with its process.
func (j journal) interrupted() bool { return len(j.Open) > 0 || len(j.Swaps) > 0 }

func (j journal) empty() bool {
	return !j.Repairing && !j.interrupted() && len(j.Doubts) == 0 && j.InUse == (server{})
}

// loadJournal reads the volume's journal, or takes the one in memory if there is no state directory.
func (j *job) loadJournal() error {
	if j.healer.opts.StateDir == "" {
		return nil
	}
	loaded, err := statefile.Read[journal](j.journalPath(), journalVersion)
	if err != nil {
		return j.stateFailed(err)
	}
	j.journal, j.stored = loaded, loaded.clone()
	return nil
}

// saveJournal must succeed before any step that the journal speaks of.
func (j *job) saveJournal() (err error) {
	if j.journal.Volume = j.id; j.journal.empty() {
		j.journal = journal{}
	}
	if j.healer.opts.StateDir == "" || reflect.DeepEqual(j.journal, j.stored) {
		return nil
	}
	if j.journal.empty() {
		err = statefile.Remove(j.journalPath())
	} else {
		err = statefile.Write(j.journalPath(), journalVersion, j.journal)
	}
	if err != nil {
		return j.stateFailed(err)
	}
	j.stored, j.stateError = j.journal.clone(), ""
	return nil
}

func (j journal) clone() journal {
	j.Doubts, j.Unmounting = slices.Clone(j.Doubts), slices.Clone(j.Unmounting)
	j.Swaps, j.Superseded = slices.Clone(j.Swaps), slices.Clone(j.Superseded)
	return j
}

func (j *job) journalPath() string { return j.id.StatePath(j.healer.opts.StateDir, journalKind) }

// journaled lists the volumes that have a journal. A damaged one is met when its volume needs it.
func (h *Healer) journaled() (ids []registry.VolumeID) {
	if h.opts.StateDir == "" {
		return nil
	}
	dir := filepath.Join(h.opts.StateDir, journalKind)
	paths, err := statefile.List(dir)
	if err != nil { // each volume that fails still reads its own
		h.opts.Events.Emit(event.StateFailed{Path: dir, Error: err.Error()})
	}
	for _, path := range paths {
		if j, err := statefile.Read[journal](path, journalVersion); err == nil {
			ids = append(ids, j.Volume)
		}
	}
	return ids
}
