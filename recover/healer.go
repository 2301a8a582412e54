package recover

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/hold"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/writers"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Healer repairs the volumes of an inventory.
type Healer struct {
	volumes *registry.Volumes
	opts    Options
	locks   driverLocks
	holder  *hold.Holder
	writers *writers.Search
	working sync.WaitGroup

	mu   sync.Mutex
	ctx  context.Context // nil unless Run is under way
	jobs map[volume.ID]*job
	// The first Options.Parallel tickets of a line have the slots.
	lines map[pool][]*ticket
}

// New returns a Healer. It must be called before volumes.Run.
func New(volumes *registry.Volumes, opts Options) *Healer {
	opts = opts.withDefaults()
	h := &Healer{
		volumes: volumes, opts: opts, locks: driverLocks{stateDir: opts.StateDir},
		jobs: map[volume.ID]*job{}, lines: map[pool][]*ticket{},
	}
	h.holder, h.writers = h.newHolder(), writers.NewSearch(opts.DeviceOf)
	volumes.Subscribe(h.notice)
	return h
}

// Run repairs until ctx ends, and returns once each repair under way is finished
// or undone. The inventory should run until then, since repairs are verified through it.
func (h *Healer) Run(ctx context.Context) {
	defer h.locks.releaseAll()
	select {
	case <-ctx.Done():
		return
	case <-h.volumes.Started():
	}
	h.mu.Lock()
	h.ctx = ctx
	h.mu.Unlock()
	h.Reconsider()
	// It stops last, since a repair that is being finished lets the calls that wait go on.
	holding, stopHolding := context.WithCancel(context.WithoutCancel(ctx))
	var holder sync.WaitGroup
	holder.Go(func() { h.holder.Run(holding) })
	defer holder.Wait()
	defer stopHolding()

	<-ctx.Done()
	h.mu.Lock()
	h.ctx = nil
	h.mu.Unlock()
	h.working.Wait()
}

// Claim makes this the node's only healer for a driver until Run returns, as
// soon as no other has a repair under way. A healer that can hold kubelet back
// claims its driver, so that one that cannot leaves the driver to it.
func (h *Healer) Claim(driver string) { h.locks.claim(driver) }

// LockDriver keeps other healers on the node from a driver's volumes until unlock is called, as a
// repair does. It fails with a *Skip if another has claimed the driver or is repairing its volumes.
func (h *Healer) LockDriver(driver string) (unlock func(), err error) { return h.locks.acquire(driver) }

// Reconsider ends every wait. Call it when Policy or Heals would answer differently.
func (h *Healer) Reconsider() {
	h.holder.SetLimits(h.opts.Policy().holdLimits())
	unfinished := journal.List(h.opts.StateDir, h.opts.Events)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range unfinished {
		h.jobFor(id)
	}
	for _, j := range h.jobs {
		j.hurried.Store(true)
		h.start(j)
	}
}

// DriverReturned resets the backoff of a driver's volumes.
func (h *Healer) DriverReturned(driver string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for id, j := range h.jobs {
		if id.Driver == driver && (j.running || j.active) {
			j.hurried.Store(true)
			h.start(j)
		}
	}
}

// ErrNothingToRepair is what Heal returns for a volume that is not unhealthy.
var ErrNothingToRepair = errors.New("the volume is not unhealthy")

// Heal makes one attempt now, whatever Options.Heals and the backoff say, and
// under every other rule. It returns the steps, which with dry it does not
// take. A *Skip says why it would not. Run must be under way.
func (h *Healer) Heal(ctx context.Context, id volume.ID, dry bool) (steps []string, err error) {
	if _, found := h.volumes.Get(id); !found {
		return nil, registry.ErrNoVolume
	}
	h.mu.Lock()
	running := h.ctx
	if running == nil {
		h.mu.Unlock()
		return nil, errors.New("the healer is not running")
	}
	j := h.jobFor(id)
	h.working.Add(1)
	h.mu.Unlock()
	defer h.working.Done()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(running, cancel)()
	return j.healNow(ctx, dry)
}

func (h *Healer) notice(v volume.Volume) {
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.jobs[v.ID]
	if j == nil && v.Condition == volume.Unhealthy {
		j = h.jobFor(v.ID)
	}
	if j != nil && (j.running || j.active || v.Gone || v.Condition == volume.Unhealthy) {
		h.start(j)
	}
}

func (h *Healer) jobFor(id volume.ID) *job {
	if h.jobs[id] == nil {
		h.jobs[id] = &job{
			healer: h, id: id, poke: pace.NewSignal(), retry: newRetry(),
			journal: journal.NewFile(id, h.opts.StateDir, h.opts.Events), outage: outageLog{events: h.opts.Events},
		}
	}
	return h.jobs[id]
}

// start has the job take a step soon. The caller holds h.mu.
func (h *Healer) start(j *job) {
	j.poke.Send()
	if ctx := h.ctx; ctx != nil && !j.running {
		j.running = true
		h.working.Go(func() { j.run(ctx) })
	}
}

func (h *Healer) situation(v volume.Volume, allowed bool, j *journal.Journal, outage *outageLog) situation {
	return situation{
		volume: v, policy: h.opts.Policy(), allowed: allowed, selfRepairing: outage.selfRepairing,
		resumed: j.Repairing, hangGrace: h.opts.HangGrace, now: time.Now(),
		calls: h.volumes.OverdueCalls(v.ID), servers: serversOf(j, v),
	}
}
