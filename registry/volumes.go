package registry

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// DefaultReopenGrace is used where VolumeOptions.ReopenGrace is zero.
const DefaultReopenGrace = 30 * time.Second

// VolumeOptions says which volumes to follow, and how. Every field may be left out.
type VolumeOptions struct {
	// KubeletDir is searched for volumes. Without it there are only those given to Expect and Begin.
	KubeletDir string
	// Accept limits the search to some drivers.
	Accept func(driver string) bool
	// StateDir keeps notes on containers across restarts.
	StateDir string

	PollInterval time.Duration
	PollOnly     bool
	Probe        watcher.ProbeFunc
	ProbeTimeout time.Duration
	// ProbeFile returns the path, within a driver's volumes, of a file that each probe also reads. It may return "".
	ProbeFile func(driver string) string
	// ReopenGrace is how long a pod may keep files open on a replaced mount before it needs a restart.
	ReopenGrace time.Duration

	// PodState says what the API server knows of a pod. It must not block.
	PodState func(uid string) PodState
	// PodStarted says when the pod's oldest container started, or zero unless all of them run. It must not block.
	PodStarted func(uid string) time.Time
	// Describe names the pod and claim of a target path that has a fault.
	Describe func(ctx context.Context, target Mount) Names

	Events event.Sink
}

// Volumes is the inventory of a node's CSI volumes.
type Volumes struct {
	opts        VolumeOptions
	resolvedDir string // KubeletDir, as the mount table spells it
	prober      *watcher.Prober
	pods        proc.Pods
	seesNode    bool
	subscribers []func(Volume)

	tick, urgent, tableChanged, containersChanged pace.Signal
	started                                       chan struct{}
	checks                                        sync.WaitGroup

	// stamp tells whether the mount table has changed since the last scan.
	stamp mount.Stamp

	scanning     sync.Mutex // guards the next four
	scanned      time.Time
	scanFailed   bool
	foreign      map[string]kubeletdir.Data // of mounts whose driver is not accepted
	unidentified error                      // why the last scan could not tell whose some mount is

	// mu guards all below, and the volumes and records that they lead to.
	mu      sync.Mutex
	running context.Context // of the checks; nil unless Run is under way
	volumes map[VolumeID]*tracked
	records map[string]*record   // by resolved path
	byPod   map[string][]*record // target paths, by pod UID
	// rescan is true if the table must be read at the next tick even if no mount has changed.
	rescan bool
	// owners has each filesystem that is visible on the host, with its volume if it is one volume's alone.
	owners map[uint64]*tracked
}

// NewVolumes returns an empty inventory. Run or Survey fills it.
func NewVolumes(opts VolumeOptions) (*Volumes, error) {
	v := &Volumes{
		prober: watcher.NewProber(opts.Probe, opts.ProbeTimeout), seesNode: proc.SeesNode(),
		tick: pace.NewSignal(), urgent: pace.NewSignal(), tableChanged: pace.NewSignal(), containersChanged: pace.NewSignal(),
		started: make(chan struct{}),
		volumes: map[VolumeID]*tracked{}, records: map[string]*record{}, byPod: map[string][]*record{},
	}
	if opts.KubeletDir != "" {
		var err error
		if opts.KubeletDir, err = filepath.Abs(opts.KubeletDir); err != nil {
			return nil, err
		}
		if v.resolvedDir, err = resolveKubeletDir(opts.KubeletDir); err != nil {
			return nil, err
		}
	}
	v.opts = opts
	return v, nil
}

// Subscribe has notice called after every check of a volume, in order for each
// volume. It must be called before Run, and notice must not block.
func (v *Volumes) Subscribe(notice func(Volume)) { v.subscribers = append(v.subscribers, notice) }

// Started is closed once the watches are set and the mount table has been read.
func (v *Volumes) Started() <-chan struct{} { return v.started }

// Run keeps the inventory true until ctx ends. It does not wait for probes that hang.
func (v *Volumes) Run(ctx context.Context) {
	defer v.stamp.Close()
	v.recall()
	v.setRunning(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { v.followTicks(ctx) })
	loops.Go(func() { pace.Run(ctx, v.tableChanged, func() { _ = v.scan() }) })
	loops.Go(func() { pace.Run(ctx, v.containersChanged, v.findContainers) })
	watcher.Run(ctx, watcher.Options{
		Mounts: true, PollInterval: v.opts.PollInterval, PollOnly: v.opts.PollOnly, Events: v.opts.Events,
	}, v.look)
	loops.Wait()
	v.setRunning(nil) //nolint:staticcheck // nil says that no check may start
	v.checks.Wait()
}

func (v *Volumes) setRunning(ctx context.Context) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.running = ctx
}

func (v *Volumes) look(hint watcher.Hint) {
	switch hint.Kind {
	case watcher.MountsChanged:
		v.tableChanged.Send()
	case watcher.ContainersChanged:
		v.containersChanged.Send()
	case watcher.FUSEClosed:
		v.pollEach(func(vol *tracked) bool {
			if slices.ContainsFunc(vol.records, (*record).unseen) { // it may be this one's, and a paced scan is too late
				v.urgent.Send()
			}
			return vol.onFUSE(hint.Concerns)
		})
	default:
		v.tick.Send()
	}
}

// Refresh has everything read again, after a change in what Accept or PodState would say.
func (v *Volumes) Refresh() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, vol := range v.volumes {
		vol.stirred = time.Now()
	}
	v.rescan = true
	v.tick.Send()
}

// RefreshPod has the volumes of one pod looked at again.
func (v *Volumes) RefreshPod(uid string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range v.byPod[uid] {
		v.wake(r.volume)
	}
}

func (v *Volumes) followTicks(ctx context.Context) {
	started := sync.OnceFunc(func() { close(v.started) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.urgent:
			_ = v.scan()
			continue
		case <-v.tick:
		}
		v.pods.Doubt()
		v.findContainers()
		v.mu.Lock()
		rescan := v.rescan
		v.rescan = false
		v.mu.Unlock()
		switch changed := v.stamp.Changed(); {
		case changed && !rescan && v.scannedWithin(cmp.Or(v.opts.PollInterval, watcher.DefaultPollInterval)/2):
			v.tableChanged.Send() // events are keeping up
		case changed || rescan:
			_ = v.scan() // a failure is reported there, and what is known is still probed
		}
		started()
		v.pollEach(func(*tracked) bool { return true })
	}
}

func (v *Volumes) findContainers() {
	changed, _ := v.pods.Refresh() // the next hint or tick tries again
	for _, uid := range changed {
		v.RefreshPod(uid)
	}
}

// Survey looks once, in place of Run, and returns within about the probe timeout.
func (v *Volumes) Survey(ctx context.Context) ([]Volume, error) {
	defer v.stamp.Close()
	if _, err := v.pods.Refresh(); err != nil {
		return nil, err
	}
	if err := v.scan(); err != nil {
		return nil, err
	}
	v.mu.Lock()
	volumes := slices.Collect(maps.Values(v.volumes))
	v.mu.Unlock()
	var checks sync.WaitGroup
	for _, vol := range volumes {
		checks.Go(func() { v.check(ctx, vol) })
	}
	checks.Wait()
	return v.List(), ctx.Err()
}

// Get returns what is known of a volume, without touching it.
func (v *Volumes) Get(id VolumeID) (Volume, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if vol := v.volumes[id]; vol != nil && len(vol.last.Mounts) > 0 {
		return vol.last, true
	}
	return Volume{}, false
}

// List returns every volume, by driver and handle.
func (v *Volumes) List() []Volume {
	v.mu.Lock()
	list := make([]Volume, 0, len(v.volumes))
	for _, vol := range v.volumes {
		if len(vol.last.Mounts) > 0 {
			list = append(list, vol.last)
		}
	}
	v.mu.Unlock()
	slices.SortFunc(list, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.ID.Driver, b.ID.Driver), cmp.Compare(a.ID.Handle, b.ID.Handle))
	})
	return list
}
