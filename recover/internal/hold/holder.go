package hold

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/recover/internal/hold/child"
	"github.com/csi-medic/csi-medic/recover/internal/hold/server"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Refusal says why a connection is not held. The zero value is none.
type Refusal struct {
	Cause  event.Cause
	Detail string
}

// Options are what a Holder is told by the repair.
type Options struct {
	// Objection says why no repair of the volume is to be expected.
	Objection func(volume.Volume) Refusal
	// Lock makes this the node's only healer for a driver. Two that read one connection would each get half of its requests.
	Lock func(driver string) (unlock func(), _ Refusal)
	// Begin records that a repair has begun, and is called under the volume's lease. Once every path has
	// a placeholder, nothing else tells the next monitor that the volume is not on a block device.
	Begin func(volume.Volume) error
	// Release closes descriptors of mounts, and returns at once.
	Release func([]*os.File)
	Events  event.Sink
}

// Holder holds the connections of an inventory's volumes. Until SetLimits names a driver, it costs nothing.
type Holder struct {
	volumes *registry.Volumes
	opts    Options
	inbox   inbox
	working sync.WaitGroup

	mu sync.Mutex
	// changed is closed, and replaced, after each report.
	changed chan struct{}
	held    map[volume.ID]*heldVolume
	byID    map[uint64]*connection
	lastID  uint64
	process *child.Process // nil while there is none
	// failed is when the last one ended by itself.
	failed time.Time
}

// New returns a Holder. It must be called before volumes.Run.
func New(volumes *registry.Volumes, opts Options) *Holder {
	h := &Holder{
		volumes: volumes, opts: opts, inbox: inbox{wanted: pace.NewSignal()},
		changed: make(chan struct{}), held: map[volume.ID]*heldVolume{}, byID: map[uint64]*connection{},
	}
	volumes.Subscribe(h.inbox.notice)
	return h
}

// SetLimits says for how long each driver's applications may wait, and has every volume looked at again.
func (h *Holder) SetLimits(limits map[string]time.Duration) {
	if h.inbox.setLimits(limits); len(limits) > 0 {
		h.volumes.Holds().Follow(h.carries)
		for _, v := range h.volumes.List() {
			h.inbox.add(v.ID, checked)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for id := range h.held {
		h.inbox.force(id)
	}
}

// Reconsider is to be called when Options.Objection might answer differently for a volume.
func (h *Holder) Reconsider(id volume.ID) { h.inbox.add(id, other) }

// Run holds until ctx ends, and then lets go of everything.
func (h *Holder) Run(ctx context.Context) {
	defer h.working.Wait()
	for {
		select {
		case <-ctx.Done():
			h.stop()
			return
		case <-h.inbox.wanted:
		}
		node := &tables{list: h.volumes.List}
		for id, why := range h.inbox.take() {
			h.mu.Lock()
			h.reconcile(ctx, id, why, node)
			h.mu.Unlock()
		}
	}
}

func (h *Holder) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, hv := range h.held {
		h.forget(hv)
	}
}

// forget lets go of all that a volume has.
func (h *Holder) forget(hv *heldVolume) {
	for _, c := range slices.Clone(hv.connections) {
		h.letGo(c, Refusal{})
		h.ended(c, Refusal{})
	}
	if delete(h.held, hv.id); len(h.held) == 0 && h.process != nil {
		h.process.Kill()
		h.process = nil
	}
}

// restartAfter keeps a child that fails at once from being started without pause.
const restartAfter = time.Second

func (h *Holder) startProcess() (err error) {
	var started *child.Process // set before either function gets the lock
	started, err = child.Start(h.onReport, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.process != started {
			return
		}
		h.process, h.failed = nil, time.Now()
		for _, c := range slices.Collect(maps.Values(h.byID)) {
			h.ended(c, Refusal{event.HoldFailed, "the process that holds connections has ended"})
		}
		time.AfterFunc(restartAfter, h.volumes.Refresh)
	})
	h.process = started
	return err
}

func (h *Holder) onReport(r child.Report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.byID[r.ID]
	if c == nil {
		return
	}
	if r.Phase == server.Waiting && c.Phase == server.Serving {
		c.predecessor = c.Successor
	}
	if c.Report = r; r.Phase == server.Ended {
		h.ended(c, Refusal{r.Cause, r.Detail})
		return
	}
	if r.Phase == server.Serving { // what counts as OpenFiles may have changed
		h.refresh(c.volume)
	}
	h.inbox.add(c.volume.id, other)
	h.broadcast()
}

func (h *Holder) broadcast() {
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *Holder) refresh(hv *heldVolume) {
	for _, pod := range hv.view.Pods() {
		h.volumes.RefreshPod(pod)
	}
}

// letGo does not wait. The connection is counted until its end is reported.
func (h *Holder) letGo(c *connection, why Refusal) {
	if !c.leaving && h.process != nil {
		h.process.Send(child.Command{Op: child.LetGo, ID: c.ID, Cause: why.Cause, Detail: why.Detail})
	}
	c.leaving = true
}

func (h *Holder) ended(c *connection, why Refusal) {
	hv := c.volume
	c.Phase = server.Ended
	h.inbox.unsettle(hv.id)
	c.unpin(h.opts.Release)
	delete(h.byID, c.ID)
	if hv.connections = slices.DeleteFunc(hv.connections, func(other *connection) bool { return other == c }); len(hv.connections) == 0 {
		hv.unlock()
	}
	// A check that finds the filesystem well leads to another try, which is of no use right after one has failed.
	if hv.refuse(c.device, why, h.opts.Events); c.taken || why == (Refusal{}) {
		h.refresh(hv)
	}
	h.broadcast()
}
