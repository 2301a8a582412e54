package registry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/attribution"
	"github.com/csi-medic/csi-medic/registry/internal/classify"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/internal/probing"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// observer gathers what a check needs from /proc and from probes.
type observer struct {
	opts      VolumeOptions
	inventory *inventory
	scanner   *scanner
	pods      *proc.Pods
	// findContainers brings pods up to date.
	findContainers func()
	seesNode       bool
	prober         *watcher.Prober
	holds          *Holds
	nonce          string
}

// podView is a pod as one check finds it.
type podView struct {
	observed.User
	// containers has only the mounts that concern readFor.
	containers []attribution.Container
	readFor    []attribution.Target
}

// observe returns the volume's paths, each with its status.
//
// It reads the containers before the probes: only an answer that comes later shows that what was read is the
// state of a working volume. The host's table is read at a pace, and may be behind. That will not do for a
// container that is seen for the first time, since device numbers are reused at once, nor for opening an outage.
func (o *observer) observe(ctx context.Context, vol *tracked, memory *checkMemory) snapshot {
	uids, holding := o.inventory.pods(vol)
	if holding { // a process may have passed its files on to a child
		o.findContainers()
	}
	pods := map[string]podView{}
	for _, uid := range uids {
		pods[uid] = o.view(uid, vol, memory)
	}
	outage, _, _ := memory.outages.Open()
	s := o.observeOnce(ctx, vol, memory, pods, outage != "")
	behind := slices.ContainsFunc(s.paths, func(p *observed.Path) bool {
		return (p.Faulty() && outage == "") || (p.Unread() && p.Running()) || slices.ContainsFunc(p.Seen, func(b observed.Bind) bool { return b.New })
	}) && o.scanner.refresh() == nil && o.inventory.generation() != s.table.generation
	if !behind && !slices.ContainsFunc(uids, func(uid string) bool { return pods[uid].outdatedBy(s.targets[uid]) }) {
		return s
	}
	reread := false
	for uid, pod := range pods {
		if pod.outdatedBy(o.inventory.pod(uid, vol, memory.checkpoint.Restore).Targets) {
			pods[uid], reread = o.view(uid, vol, memory), true
		}
	}
	if reread {
		_ = o.scanner.refresh() // so that it is again the later of the two; a failure is reported there
	}
	return o.observeOnce(ctx, vol, memory, pods, true)
}

// outdatedBy reports whether the containers' tables may lack a mount that concerns these target paths.
func (p podView) outdatedBy(targets []attribution.Target) bool {
	return len(p.containers) > 0 && !attribution.SameMounts(p.readFor, targets)
}

func (o *observer) view(uid string, vol *tracked, memory *checkMemory) podView {
	pod := podView{User: observed.User{PodState: o.podState(uid), Processes: o.pods.Get(uid)}}
	if o.opts.PodStarted != nil {
		pod.Started = o.opts.PodStarted(uid)
	}
	pod.IgnoresOpenFiles = o.opts.IgnoresOpenFiles != nil && o.opts.IgnoresOpenFiles(uid)
	switch {
	case pod.Processes.Sandboxed:
		pod.OutOfReach = event.Sandboxed
		return pod
	case pod.Processes.Hidden || (!o.seesNode && len(pod.Processes.Containers) == 0):
		pod.OutOfReach = event.ContainersHidden
	}
	if len(pod.Processes.Containers) > 0 {
		known := o.inventory.pod(uid, vol, memory.checkpoint.Restore)
		pod.containers, pod.readFor = known.ReadContainers(pod.Processes), known.Targets
	}
	return pod
}

func (o *observer) podState(uid string) volume.PodState {
	if uid == "" || o.opts.PodState == nil {
		return volume.PodUnknown
	}
	return o.opts.PodState(uid)
}

func (o *observer) probeFile(vol *tracked) string {
	if o.opts.ProbeFile == nil {
		return ""
	}
	return o.opts.ProbeFile(vol.id.Driver)
}

func (o *observer) observeOnce(ctx context.Context, vol *tracked, memory *checkMemory, pods map[string]podView, thorough bool) snapshot {
	s := o.inventory.snapshot(vol, memory.checkpoint.Restore, func(uid string) bool { return len(pods[uid].containers) > 0 })
	for _, p := range s.paths {
		pod, viewed := pods[p.Pod]
		if p.User = pod.User; !viewed && p.Pod != "" { // published meanwhile, and its containers are for the next check
			p.PodState, p.Incomplete = o.podState(p.Pod), true
			p.Unseen = p.Binds
		} else if targets := s.targets[p.Pod]; targets != nil {
			in := attribution.Pod{Targets: targets, Owners: s.table.owners, Containers: pod.containers, OutOfReach: pod.OutOfReach != ""}
			p.Copies = in.Copies(slices.IndexFunc(targets, func(t attribution.Target) bool { return t.Resolved == p.Resolved }))
			p.Seen, p.ContainersRead = in.DropLookAlikes(p.Seen), in.ContainersRead(p.ContainersRead)
		}
		if !p.Mounted || p.State == observed.Unpublishing {
			o.confirmMissing(p, s.live[p])
		}
	}
	thorough = thorough || s.changed || memory.checks == 0
	file := o.probeFile(vol)
	memory.checks++
	probing.Round{
		Ask:  func(p *observed.Path, target watcher.Target) *watcher.Result { return o.ask(ctx, s.live[p], target) },
		File: file, Thorough: thorough, Turn: memory.checks, Automounts: thorough || o.opts.PollOnly, Nonce: o.nonce,
	}.Run(s.paths)
	classify.Paths(s.paths, classify.Context{Now: time.Now(), Late: s.late, File: file, Superseded: memory.superseded, Held: o.holds.isDead})
	return s
}

// confirmMissing asks the kernel, since the table may have been read too early, or have skipped the line.
func (o *observer) confirmMissing(p *observed.Path, r *record) {
	done, ok := o.inventory.touch(r)
	if !ok {
		return
	}
	point, err := mount.Stat(p.Path)
	done()
	switch {
	case err != nil:
	case !point.Mounted:
		p.Missing, p.Abandoned = true, p.Mount().Abandoned()
	case !p.Mounted:
		o.scanner.outdated.Store(true)
		o.scanner.wanted.Send()
	}
}

// ask probes on behalf of a path. It returns nil while kubelet has a call for that path.
func (o *observer) ask(ctx context.Context, r *record, target watcher.Target) *watcher.Result {
	done, ok := o.inventory.touch(r)
	if !ok {
		return nil
	}
	hooks := watcher.Hooks{Released: done}
	if target.File == "" {
		hooks.LateResult = func(late watcher.Result) { o.inventory.noteLate(r.tracked, target.Device, late) }
	}
	result := o.holds.probe(ctx, o.prober, target, hooks)
	if result.Reason != "" && target.PID == 0 && !o.stillThere(r, target) {
		result = watcher.Result{Err: watcher.ErrMoved}
	}
	if errors.Is(result.Err, watcher.ErrMoved) {
		o.scanner.wanted.Send()
	}
	return &result
}

// stillThere tells a fault from an unmount: a probe's clone outlives the mount, and sees its daemon end.
func (o *observer) stillThere(r *record, target watcher.Target) bool {
	if strings.HasPrefix(target.Path, r.Resolved+"/") { // the way to a submount leads through the volume, so only the table can tell
		return o.scanner.refresh() != nil || o.inventory.hasSubmount(r, target.MountID)
	}
	done, ok := o.inventory.touch(r)
	if !ok {
		return false
	}
	defer done()
	point, err := mount.Stat(target.Path)
	return err != nil || (point.Mounted && (point.ID == target.MountID || point.ID == 0))
}

// noteLate has the volume checked if a late result says something new.
func (inv *inventory) noteLate(vol *tracked, device uint64, result watcher.Result) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if last, known := vol.late[device]; !known || last.Reason != result.Reason {
		inv.wake(vol)
	}
	if vol.late == nil {
		vol.late = lateResults{}
	}
	vol.late[device] = result
}

func (inv *inventory) hasSubmount(r *record, id int) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return slices.ContainsFunc(r.Submounts, func(s observed.Submount) bool { return s.ID == id })
}
