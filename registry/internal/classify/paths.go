package classify

import (
	"errors"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Context is what is known of a volume beside its paths.
type Context struct {
	Now time.Time
	// Late has, by device, the last result that came after the probe's timeout.
	Late map[uint64]watcher.Result
	// File is the driver's probe file, if it has one.
	File string
	// Superseded holds the filesystems that a repair has replaced or given up.
	Superseded []uint64
	// Held, if not nil, reports whether a filesystem is a dead FUSE daemon's whose connection is held.
	Held func(device uint64) bool
}

// movedLimit is how long probes may find another mount than the table shows. Reading the table again takes far less.
const movedLimit = 10 * time.Second

// Paths sets the status of each path, and the health of each bind. The staging path comes first.
func Paths(paths []*observed.Path, c Context) {
	// Staging comes before any pod. And if a path that has been in use is silent too, the cause is likely to be the same.
	sidecar := !slices.ContainsFunc(paths, func(p *observed.Path) bool {
		return (p.Kind == volume.Staging && p.InUse()) || (!neverUsed(p) && p.Probe != nil && p.Probe.Reason == event.Unresponsive)
	})
	for _, p := range paths {
		switch {
		case p.Missing:
			missing(p)
		case p.Mounted && p.Substitute && c.Held != nil && c.Held(p.Former.Device):
			p.Status = faulty(volume.Health{Reason: event.Disconnected, Error: "the FUSE daemon has died, and its connection is held"})
		case p.Mounted && p.Substitute:
			p.Status = faulty(volume.Health{Reason: event.NotMounted, Error: "what is mounted at " + p.Path + " is not the volume"})
		case p.Probe != nil:
			probed(p, c, sidecar)
		}
	}
	splits(paths, c.Superseded)
	for _, p := range paths {
		for i := range p.Seen {
			bind(p, &p.Seen[i], c.Superseded)
		}
	}
}

func faulty(h volume.Health) observed.Status {
	return observed.Status{Condition: volume.Unhealthy, Health: h}
}

func unknown(why string) observed.Status {
	return observed.Status{Condition: volume.Unknown, Health: volume.Health{Error: why}}
}

// missing tells a fault from a teardown. Kubelet unmounts only after all of a pod's containers have stopped.
func missing(p *observed.Path) {
	inUse := p.Kind == volume.Staging || p.PodState == volume.PodRunning || p.Running()
	needed := p.State == observed.Published || (p.State == observed.Discovered && inUse)
	if p.Gone = !needed || p.Abandoned; !p.Gone {
		p.Status = faulty(volume.Health{Reason: event.NotMounted, Error: "nothing is mounted at " + p.Path})
	}
}

// neverUsed reports whether a FUSE mount has never answered, and no application has it.
func neverUsed(p *observed.Path) bool {
	return p.Top.IsFUSE() && !p.Answered && p.Root == watcher.Root{} && len(p.Seen) == 0 && p.Started.IsZero()
}

// probed is the whole meaning of a probe's result. With sidecar, the volume's
// daemon may be one that starts later, in the pod, as that of GCS FUSE does.
func probed(p *observed.Path, c Context, sidecar bool) {
	result, late := *p.Probe, c.Late[p.Top.Device]
	if !errors.Is(result.Err, watcher.ErrMoved) {
		p.MovedSince = time.Time{}
	} else if p.MovedSince.IsZero() {
		p.MovedSince = c.Now
	}
	status := faulty(healthOf(result))
	switch {
	case result.Err == nil:
		status = answered(p, c.File)
	case !p.MovedSince.IsZero() && c.Now.Sub(p.MovedSince) < movedLimit:
		return
	case result.Reason == "":
		status = unknown("the probe failed in a way that says nothing of the volume: " + result.Err.Error())
	case result.Reason == event.AccessDenied && !p.Answered && p.Top.Type != "ceph": // which lets root in until it is evicted
		status = unknown("the volume has always refused the monitor: " + result.Err.Error())
		status.Refused = true
	case result.Reason != event.Unresponsive:
	case sidecar && neverUsed(p) && !slices.Contains(c.Superseded, p.Top.Device): // what a failover has left behind hangs
		status = unknown("the FUSE daemon has not answered yet, and no container has the volume; it may start in the pod")
	case result.Took < 2*late.Took && result.Took < late.Took+time.Minute && late.Err == nil:
		status = faulty(volume.Health{Reason: event.Slow, Error: "the last answer took " + event.Duration(late.Took).String()})
	case result.Took < 2*late.Took && late.Reason != "" && !late.Dead(): // CIFS takes 10 s to fail
		status = faulty(healthOf(late))
	case late.Took == 0 && p.Status.Reason == event.Unresponsive:
		status.HungSince = p.Status.HungSince // another bind's probe may have been the first to hang
	}
	if status.Condition == volume.Unknown && result.Err != nil && !status.Refused && p.Status.Faulty() {
		return // only an answer takes a fault back
	}
	if server := p.Top.Server(); server != "" && status.Faulty() {
		status.Error += " (" + describeServer(server) + ")"
	}
	if p.Status.Reason == event.Stale && result.Err == nil {
		p.Replaced = true // an NFS remount keeps the device number
	}
	p.Status, p.DaemonDied = status, lostDaemon(p.Top.Entry, result)
}

// answered returns the status of a path whose root has answered.
func answered(p *observed.Path, file string) observed.Status {
	p.Answered, p.Writable = true, p.Writable || !p.Top.ReadOnly()
	switch {
	case p.Top.ReadOnly() && (p.Writable || mount.HasOption(p.Top.SuperOptions, "emergency_ro")):
		return faulty(volume.Health{Reason: event.ReadOnly, Error: "the filesystem has become read-only"})
	case p.OwnProbe && deletedLocally(p.Top.Entry, *p.Probe):
		return faulty(volume.Health{Reason: event.Deleted, Error: watcher.ErrDeleted.Error()})
	case p.SubmountProbe != nil:
		return faulty(volume.Health{Reason: event.SubmountFailed, Error: p.SubmountProbe.Err.Error()})
	case file == "":
	case p.FileProbe == nil || errors.Is(p.FileProbe.Err, watcher.ErrMoved):
		if p.Status.Reason == event.ProbeFileFailed { // only an answer takes a fault back
			return p.Status
		}
	case p.FileProbe.Reason != "":
		return faulty(volume.Health{Reason: event.ProbeFileFailed, Error: p.FileProbe.Err.Error()})
	case p.FileProbe.Err != nil:
		return unknown("the probe failed in a way that says nothing of the volume: " + p.FileProbe.Err.Error())
	case p.FileProbe.Usage.Root.Mode != 0:
		p.FileRead = file
	case p.FileRead == file: // s3fs goes on answering for a bucket that is gone
		return unknown("the probe file " + file + " was there and is gone; either someone has removed it, or the volume's data is gone")
	}
	return observed.Status{Condition: volume.Healthy}
}

// deletedLocally is for filesystems that go on answering for a deleted directory. FUSE and network
// clients give an error for one, and also drop the name of a directory that they merely failed to look up.
func deletedLocally(e mount.Entry, result watcher.Result) bool {
	return result.Usage.Root.Unlinked && !e.Remote()
}

func healthOf(result watcher.Result) volume.Health {
	if result.Reason == "" {
		return volume.Health{}
	}
	health := volume.Health{Reason: result.Reason, Error: result.Err.Error()}
	if result.Reason == event.Unresponsive {
		health.HungSince = result.Began
	}
	return health
}

func lostDaemon(e mount.Entry, result watcher.Result) bool {
	_, placeholder := e.Placeholder()
	return result.Reason == event.Disconnected && e.IsFUSE() && !placeholder && !e.ReadOnly()
}

func describeServer(server string) string {
	if mount.IsTunnel(server) {
		return "through the local tunnel " + server
	}
	return "server " + server
}
