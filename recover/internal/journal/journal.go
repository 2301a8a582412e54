package journal

import (
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// Journal is the state of one volume's repair. Its JSON form is that of the files in repairs/.
type Journal struct {
	Volume volume.ID `json:"volume"`
	// Sites are the volume's paths at the last attempt.
	Sites []Site `json:"sites,omitempty"`
	// Repairing is true from the first attempt until the volume works.
	Repairing bool `json:"repairing,omitempty"`
	// Open holds the paths that the attempt under way may leave unmounted, Trying its server, and Began when it began.
	Open   []Site    `json:"open,omitempty"`
	Trying Server    `json:"trying,omitzero"`
	Began  time.Time `json:"began,omitzero"`
	// Mounting holds the stage and publish calls that may yet mount.
	Mounting []Uncertain `json:"doubts,omitempty"`
	// Unmounting holds the unpublish and unstage calls to which the driver has not answered.
	Unmounting []Uncertain `json:"unmounting,omitempty"`
	// Superseded holds the devices of mounts that were replaced or given up while they might still work.
	Superseded []uint64 `json:"superseded,omitempty"`
	// Swaps holds the binds that the attempt under way may leave half replaced.
	Swaps []volume.Bind `json:"swaps,omitempty"`

	// InUse is the server that the volume was last moved to. Failed is the last that
	// was tried in vain, and nil if there is none. Original is the first one's address.
	InUse    Server  `json:"inUse,omitzero"`
	Failed   *Server `json:"failed,omitempty"`
	Original string  `json:"original,omitempty"`
	// Moved holds the paths that are mounted from an alternative. Kubelet mounts any other from the original.
	Moved []Placement `json:"moved,omitempty"`
	// StayUntil ends the grace of a server that answers, and from which mounting fails.
	StayUntil time.Time `json:"stayUntil,omitzero"`
	// Staged tells the staging that InUse holds for from a later one.
	Staged time.Time `json:"staged,omitzero"`
}

// Server is one of the places that a volume can be mounted from. The zero value is the original.
type Server struct {
	// Number counts from 1 in the configuration as it was.
	Number      int    `json:"number"`
	Fingerprint string `json:"fingerprint"`
	Address     string `json:"address,omitempty"`
}

// Is reports whether both are the same server, whatever the order of the configuration was.
func (s Server) Is(other Server) bool { return s.Fingerprint == other.Fingerprint }

// Placement says which server a path is mounted from.
type Placement struct {
	Site
	Server Server `json:"server"`
}

// Site is a staging or a target path.
type Site struct {
	Kind volume.MountKind `json:"kind"`
	Path string           `json:"path"`
	Name string           `json:"name,omitempty"`
}

// SiteOf returns where a mount is.
func SiteOf(m volume.Mount) Site { return Site{m.Kind, m.Path, m.Name} }

// SitesOf is SiteOf for each.
func SitesOf(mounts []volume.Mount) (sites []Site) {
	for _, m := range mounts {
		sites = append(sites, SiteOf(m))
	}
	return sites
}

// Mount returns a mount of which only the place is known.
func (s Site) Mount() volume.Mount { return volume.Mount{Kind: s.Kind, Path: s.Path, Name: s.Name} }

// Uncertain is an operation whose outcome is not known: a call that failed, or whose end nobody saw.
type Uncertain struct {
	Site
	At     time.Time `json:"at"`
	Server Server    `json:"server,omitzero"`
	// TimedOut is true unless the driver itself said that it was done.
	TimedOut bool `json:"timedOut,omitempty"`
	// Outcome says how such a call ended, as in "got the status Unavailable". It is empty if nobody saw that.
	Outcome string `json:"outcome,omitempty"`
	// Began is no later than the start of the call. It is zero if no process of the call is to be waited for.
	Began time.Time `json:"began,omitzero"`
	// Pending is true if the driver said OK and mounted nothing, and the wait for the mount did not come to an end.
	Pending bool `json:"pending,omitempty"`
}

// AddMounting replaces any operation on the same path that was no more likely to mount.
func (j *Journal) AddMounting(op Uncertain) {
	j.Mounting = slices.DeleteFunc(j.Mounting, func(old Uncertain) bool {
		replaced := old.Path == op.Path && (op.TimedOut || !old.TimedOut) && (op.Pending || !old.Pending)
		if replaced && old.TimedOut && !old.Began.IsZero() { // its processes still count
			op.Began = old.Began
		}
		return replaced
	})
	j.Mounting = append(j.Mounting, op)
}

// Place notes the server that a path is mounted from.
func (j *Journal) Place(p Placement) {
	j.Moved = slices.DeleteFunc(slices.Clone(j.Moved), func(old Placement) bool { return old.Path == p.Path })
	if p.Server != (Server{}) {
		j.Moved = append(j.Moved, p)
	}
}

// Concerning returns the operations that can affect a path. Those of a staged volume affect all its paths.
func (j *Journal) Concerning(path string, ops []Uncertain) []Uncertain {
	if slices.ContainsFunc(j.Sites, func(s Site) bool { return s.Kind == volume.Staging }) {
		return ops
	}
	return slices.DeleteFunc(slices.Clone(ops), func(op Uncertain) bool { return op.Path != path })
}

// Supersede remembers a filesystem as replaced.
func (j *Journal) Supersede(device uint64) {
	if !slices.Contains(j.Superseded, device) {
		j.Superseded = append(slices.Clip(j.Superseded), device)
	}
}

// Reinstate takes filesystems off that list: they were not replaced after all, or their number has gone to a new one.
func (j *Journal) Reinstate(devices ...uint64) {
	j.Superseded = slices.DeleteFunc(slices.Clone(j.Superseded), func(d uint64) bool { return slices.Contains(devices, d) })
}

// Finish says that the volume works.
func (j *Journal) Finish() {
	j.Repairing, j.Superseded, j.Failed, j.StayUntil = false, nil, nil, time.Time{}
	for _, op := range j.Mounting {
		j.Arrived(op.Path)
	}
}

// Arrived says that a mount has come at the path, so that a process which names it may be its daemon, and is not waited for.
func (j *Journal) Arrived(path string) {
	for i, op := range j.Mounting {
		if op.Path == path {
			j.Mounting[i].Pending, j.Mounting[i].Began = false, time.Time{}
		}
	}
}

// Close says that no call of the attempt is under way.
func (j *Journal) Close() { j.Open, j.Trying, j.Began = nil, Server{}, time.Time{} }

// Interrupted reports whether an attempt ended with its process.
func (j *Journal) Interrupted() bool { return len(j.Open) > 0 || len(j.Swaps) > 0 }

// Unfinished reports whether a repair, or a call of one, has yet to come to an end.
func (j *Journal) Unfinished() bool { return j.Repairing || j.Interrupted() || len(j.Mounting) > 0 }

func (j *Journal) empty() bool { return !j.Unfinished() && j.InUse == (Server{}) && len(j.Moved) == 0 }

func (j *Journal) clone() Journal {
	c := *j
	c.Mounting, c.Unmounting = slices.Clone(j.Mounting), slices.Clone(j.Unmounting)
	c.Swaps, c.Superseded, c.Moved = slices.Clone(j.Swaps), slices.Clone(j.Superseded), slices.Clone(j.Moved)
	return c
}
