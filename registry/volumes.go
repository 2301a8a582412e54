package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/degraded"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/internal/checkpoint"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Volumes is the inventory of a node's CSI volumes.
type Volumes struct {
	opts      VolumeOptions
	inventory *inventory
	scanner   *scanner
	scheduler *scheduler
	checker   *checker
	pods      proc.Pods
	cohort    cohort

	tick, containersChanged pace.Signal
	started                 chan struct{}
}

// NewVolumes returns an empty inventory. Run or Survey fills it.
func NewVolumes(opts VolumeOptions) (*Volumes, error) {
	var resolvedDir string
	if opts.KubeletDir != "" {
		var err error
		if opts.KubeletDir, err = filepath.Abs(opts.KubeletDir); err != nil {
			return nil, err
		}
		if resolvedDir, err = resolveKubeletDir(opts.KubeletDir); err != nil {
			return nil, err
		}
	}
	opts.ReopenGrace = cmp.Or(opts.ReopenGrace, DefaultReopenGrace)
	v := &Volumes{opts: opts, scheduler: newScheduler(), tick: pace.NewSignal(), containersChanged: pace.NewSignal(), started: make(chan struct{})}
	v.inventory = newInventory(v.scheduler.wake)
	v.scanner = &scanner{
		inventory: v.inventory, wanted: pace.NewSignal(),
		watch:     &degraded.Watch{Events: opts.Events, Source: event.SourceMountTable, Path: mount.OwnTable},
		discovery: discovery{dir: opts.KubeletDir, resolvedDir: resolvedDir, accept: opts.Accept, running: v.podRuns},
	}
	seesNode := proc.SeesNode()
	if seesNode {
		v.scanner.discovery.linksIn = 1
	}
	v.checker = &checker{
		opts: opts, inventory: v.inventory, scheduler: v.scheduler, suspicious: v.containersChanged.Send,
		observer: &observer{
			opts: opts, inventory: v.inventory, scanner: v.scanner, pods: &v.pods, findContainers: v.findContainers, seesNode: seesNode,
			prober: watcher.NewProber(opts.Probe, opts.ProbeTimeout), nonce: rand.Text()[:8], holds: &Holds{inventory: v.inventory},
		},
	}
	v.scheduler.check = v.checker.scheduled
	return v, nil
}

// Subscribe has notice called after every check of a volume, in order for each
// volume. It must be called before Run, and notice must not block.
func (v *Volumes) Subscribe(notice func(volume.Volume)) {
	v.checker.subscribers = append(v.checker.subscribers, notice)
}

// Started is closed once the watches are set and the mount table has been read.
func (v *Volumes) Started() <-chan struct{} { return v.started }

// Run keeps the inventory true until ctx ends. It does not wait for probes that hang.
func (v *Volumes) Run(ctx context.Context) {
	defer v.scanner.stamp.Close()
	for _, bind := range checkpoint.Sweep(v.opts.StateDir, v.opts.Events) {
		v.scanner.discovery.restore(v.inventory, bind)
	}
	v.findContainers() // before any check, which would take a pod with none to have let go of its old mounts
	v.scheduler.start(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { v.followTicks(ctx) })
	loops.Go(func() { pace.Run(ctx, v.scanner.wanted, func() { v.scanner.refreshPaced(v.cohort.active()) }) })
	loops.Go(func() { pace.Run(ctx, v.containersChanged, func() { v.containersFound(v.pods.Glance()) }) })
	watcher.Run(ctx, watcher.Options{
		Mounts: true, PollInterval: v.opts.PollInterval, PollOnly: v.opts.PollOnly, Events: v.opts.Events,
	}, v.takeHint)
	loops.Wait()
	v.scheduler.stop()
	for _, vol := range v.inventory.all() {
		if vol.memory != nil {
			vol.memory.checkpoint.Flush()
		}
	}
}

func (v *Volumes) takeHint(hint watcher.Hint) {
	switch hint.Kind {
	case watcher.MountsChanged:
		v.scanner.wanted.Send()
	case watcher.ContainersChanged:
		v.containersChanged.Send()
	case watcher.FUSEClosed:
		v.scheduler.poll(v.inventory.onFUSE(hint.Concerns))
	default:
		v.tick.Send()
	}
}

func (v *Volumes) followTicks(ctx context.Context) {
	started := sync.OnceFunc(func() { close(v.started) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.tick:
		}
		v.pods.Recheck()
		v.findContainers()
		_ = v.scanner.refreshAtTick() // a failure is reported there, and what is known is still probed
		started()
		v.scheduler.poll(v.inventory.all())
	}
}

func (v *Volumes) findContainers() { v.containersFound(v.pods.Refresh()) }

// containersFound takes the result of a sweep. After an error, the next hint or tick tries again.
func (v *Volumes) containersFound(changed []string, _ error) {
	for _, uid := range changed {
		v.inventory.wakePod(uid)
	}
	if len(changed) > 0 {
		v.scanner.podsChanged(changed)
	}
}

// catchUp is for the holder of a lease. It reads the mount table if that has changed, and the new processes or, if asked to, all.
func (v *Volumes) catchUp(ctx context.Context, allProcesses bool) error {
	asked := time.Now()
	if allProcesses || v.scanner.stamp.Changed() {
		v.cohort.gather(ctx, time.Duration(v.scanner.cost.Load()))
	}
	if allProcesses {
		v.containersFound(v.pods.RefreshSince(asked))
	} else {
		v.containersFound(v.pods.Glance())
	}
	return cmp.Or(context.Cause(ctx), v.scanner.refreshSince(asked))
}

func (v *Volumes) podRuns(uid string) bool {
	return len(v.pods.Get(uid).Containers) > 0 || v.checker.observer.podState(uid) == volume.PodRunning
}

// Refresh has everything read again, after a change in what Accept or PodState would say.
func (v *Volumes) Refresh() {
	v.scheduler.forgetIdle(v.inventory.all())
	v.scanner.outdated.Store(true)
	v.tick.Send()
}

// RefreshPod has the volumes of one pod checked again.
func (v *Volumes) RefreshPod(uid string) { v.inventory.wakePod(uid) }

// Survey checks each volume once, in place of Run, and returns within about the probe timeout. It writes nothing.
func (v *Volumes) Survey(ctx context.Context) ([]volume.Volume, error) {
	defer v.scanner.stamp.Close()
	v.checker.once = true
	pods, err := v.pods.Refresh()
	if err != nil {
		return nil, err
	}
	v.scanner.podsChanged(pods)
	if err := v.scanner.refresh(); err != nil {
		return nil, err
	}
	var checks sync.WaitGroup
	for _, vol := range v.inventory.all() {
		checks.Go(func() { v.checker.check(ctx, vol, nil) })
	}
	checks.Wait()
	return v.List(), ctx.Err()
}

// Get returns what is known of a volume, without touching it.
func (v *Volumes) Get(id volume.ID) (volume.Volume, bool) { return v.inventory.get(id) }

// List returns every volume, by driver and handle.
func (v *Volumes) List() []volume.Volume {
	list := v.inventory.list()
	slices.SortFunc(list, func(a, b volume.Volume) int {
		return cmp.Or(cmp.Compare(a.ID.Driver, b.ID.Driver), cmp.Compare(a.ID.Handle, b.ID.Handle))
	})
	return list
}
