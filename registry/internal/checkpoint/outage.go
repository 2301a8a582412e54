package checkpoint

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// storeAfter is how long an outage lasts before it is written. Most have been repaired by then, and so cost no file.
const storeAfter = 100 * time.Millisecond

// outageEntry is a target path that the open outage affects.
type outageEntry struct {
	Target string    `json:"target"`
	Began  time.Time `json:"began"`
}

func outagesKind() kind[outageEntry] {
	return kind[outageEntry]{"outages", func(e outageEntry) string { return e.Target }}
}

// outageFile has a lock, since a timer writes it. If it cannot be read, only a downtime is too short, so that stops no repair.
type outageFile struct {
	mu sync.Mutex
	file[outageEntry]
	read bool
	// earlier is what the last run left, until a check has shown whether that outage goes on.
	earlier []outageEntry
	due     []outageEntry
	timer   *time.Timer
}

func (f *outageFile) loadOnce(c *Checkpoint) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.read {
		f.load(outagesKind(), c)
		f.read, f.earlier, f.waiting = true, f.waiting, nil
	}
}

// OutageBegan returns when an earlier run saw the outage begin that the volume has now, or else the zero time.
// It is the same outage if a path that was faulty then is faulty still. It touches no file.
func (c *Checkpoint) OutageBegan(v volume.Volume) time.Time {
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	for _, e := range c.outage.earlier {
		if m, found := v.MountAt(e.Target); found && affected(v, m) && e.Began.Before(time.Now()) {
			return e.Began
		}
	}
	return time.Time{}
}

func affected(v volume.Volume, m volume.Mount) bool {
	return m.Kind == volume.Target && (v.HealthAt(m.Path).Faulty() || (v.Mounts[0].Kind == volume.Staging && v.Mounts[0].Faulty()))
}

// SaveOutage takes the result of a check. It removes the file at once, and writes it a moment later.
func (c *Checkpoint) SaveOutage(v volume.Volume) {
	f := &c.outage
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.loaded || (len(f.earlier) > 0 && v.Condition == volume.Unknown && !v.Gone) {
		return
	}
	f.earlier = nil
	if v.Condition != volume.Unhealthy {
		f.due = nil
		f.flush(c)
		return
	}
	// A path stays listed while it is the volume's, since in the middle of a repair it may work for a moment.
	before := map[string]bool{}
	for _, e := range f.due {
		before[e.Target] = true
	}
	f.due = nil
	for _, m := range v.Mounts {
		if before[m.Path] || affected(v, m) {
			f.due = append(f.due, outageEntry{m.Path, v.Since.Round(0)})
		}
	}
	if f.timer == nil && !slices.Equal(f.due, f.stored) {
		f.timer = time.AfterFunc(storeAfter, c.Flush)
	}
}

// Flush writes what SaveOutage has put off. Unlike the other methods, it may be called from any goroutine.
func (c *Checkpoint) Flush() {
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	if c.outage.timer != nil {
		c.outage.flush(c)
	}
}

func (f *outageFile) flush(c *Checkpoint) {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
	if f.due == nil || hasRoom(c.StateDir) {
		f.save(outagesKind(), c, f.due)
	}
}

// spareRoom is what the file leaves free. Without room for its journal, the repair could not end the outage.
const spareRoom = 256 << 10

func hasRoom(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 || fs.Bavail*uint64(fs.Bsize) >= spareRoom // ramfs counts no blocks
}
