package afterrepair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// retry is how often a pod is considered while something is owed to it or under way.
	retry = time.Second
	// leastSettle is the time that the inventory gets to see what an act has done.
	leastSettle = 5 * time.Second
)

// Options says whose containers may be acted on.
type Options struct {
	StateDir string
	// ReopenGrace is how long an act gets to work, before the pod may be evicted.
	ReopenGrace time.Duration
	// Repairs reports whether a driver's volumes may be repaired. LockDriver fails if another monitor does that.
	Repairs    func(driver string) bool
	LockDriver func(driver string) (unlock func(), err error)
	Policy     func() repair.Policy
	// RefreshPod has a pod's volumes checked again.
	RefreshPod func(uid string)
	Events     event.Sink
}

// Controller considers each pod that has the annotation, whenever one of its volumes is checked.
type Controller struct {
	pods  *pods.Cache
	opts  Options
	file  ledgerFile
	queue *queue.Queue[string] // of pods' UIDs

	// stateError is the one that has been logged. Run owns it.
	stateError string

	mu sync.Mutex
	// volumes holds those that a pod with the annotation uses.
	volumes map[volume.ID]volume.Volume
	// recorded holds the pods that were in the ledger when it was last read.
	recorded []string
	// refused has each pod's refusals that have been logged.
	refused map[string][]refusal
	// failed holds the pods whose last act could not be carried out.
	failed map[string]struct{}
}

// New must be called before the cache runs.
func New(cache *pods.Cache, opts Options) *Controller {
	c := &Controller{
		pods: cache, opts: opts, file: ledgerFile{opts.StateDir}, queue: queue.New[string](),
		refused: map[string][]refusal{}, volumes: map[volume.ID]volume.Volume{}, failed: map[string]struct{}{},
	}
	cache.Subscribe(c.podChanged)
	return c
}

// Notice is for registry.Volumes.Subscribe.
func (c *Controller) Notice(v volume.Volume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.volumes, v.ID)
	for _, m := range v.Mounts {
		p := c.pods.Get(m.Pod.UID)
		if p == nil || p.AfterRepair.Value == "" {
			continue
		}
		c.volumes[v.ID] = v
		if _, wrong := parse(p.AfterRepair.Value); wrong != nil || m.Pod.Fault.Cause == event.OpenFiles {
			c.queue.Add(p.UID)
		}
	}
}

func (c *Controller) podChanged(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, refused := c.refused[uid]; refused || slices.Contains(c.recorded, uid) {
		c.queue.Add(uid)
	}
}

// Spares reports whether a pod should not yet be evicted for a volume: its annotation may still end the fault.
func (c *Controller) Spares(p *pods.Pod, v volume.Volume) bool {
	if Ignores(p) && slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool {
		return m.Pod.UID == p.UID && m.Pod.Fault.Cause == event.OpenFiles && m.Pod.Fault.RestartNeeded
	}) {
		return true // the inventory has yet to hear of the annotation
	}
	l, err := c.file.read()
	c.mu.Lock()
	_, failed := c.failed[p.UID]
	c.mu.Unlock()
	// The caller's check of the volume may be later than ours.
	volumes := slices.DeleteFunc(c.volumesOf(p.UID), func(other volume.Volume) bool { return other.ID == v.ID })
	if volumes = append(volumes, v); failed || err != nil {
		volumes = nil // no further act is to be waited for
	}
	return c.situation(p, volumes, l).unfinished(time.Now(), max(c.opts.ReopenGrace, leastSettle))
}

// Run acts until ctx ends. A restart that is then under way is finished by the next run.
func (c *Controller) Run(ctx context.Context) {
	l, err := c.file.read()
	c.noteState(err)
	c.remember(l)
	for uid := range l {
		c.queue.Add(uid)
	}
	c.queue.Run(ctx, func(uid string) error {
		again, err := c.reconcile(uid)
		if errors.Is(err, statefile.ErrLocked) { // by another monitor, for a moment
			again, err = true, nil
		} else {
			c.noteState(err)
		}
		if err != nil {
			c.noteFailed(uid, true)
		} else if again {
			c.queue.AddAfter(uid, retry)
		}
		return err
	})
}

// reconcile reports whether something is still owed to the pod. An error is one of the state directory.
func (c *Controller) reconcile(uid string) (again bool, err error) {
	unlock, err := c.file.lock()
	if err != nil {
		return false, err
	}
	defer unlock()
	l, err := c.file.read()
	if err != nil {
		return false, err
	}
	defer c.remember(l)

	p := c.pods.Get(uid)
	state := c.pods.State(uid)
	switch {
	case state == volume.PodLeaving: // kubelet stops its containers
		delete(l, uid)
		c.forget(uid)
		return false, c.file.write(l)
	case p == nil:
		return true, nil
	}
	t := turn{situation: c.situation(p, c.volumesOf(uid), l), file: c.file, opts: c.opts}
	if state == volume.PodUnknown { // the annotation may have been taken back, so nothing new begins
		t.volumes, t.again = nil, true
	}
	err = t.take()
	c.noteFailed(uid, t.failed)
	c.explain(p, t.refusals)
	c.noteIgnored(p, t.volumes)
	return t.again, err
}

func (c *Controller) situation(p *pods.Pod, volumes []volume.Volume, l ledger) situation {
	return situation{pod: p, volumes: volumes, ledger: l, policy: c.opts.Policy(), repairs: c.opts.Repairs}
}

func (c *Controller) volumesOf(uid string) (found []volume.Volume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.volumes {
		if slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.Pod.UID == uid }) {
			found = append(found, v)
		}
	}
	slices.SortFunc(found, func(a, b volume.Volume) int {
		return cmp.Or(cmp.Compare(a.ID.Driver, b.ID.Driver), cmp.Compare(a.ID.Handle, b.ID.Handle))
	})
	return found
}

func (c *Controller) remember(l ledger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recorded = slices.Collect(maps.Keys(l))
}

func (c *Controller) noteFailed(uid string, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.failed, uid); failed {
		c.failed[uid] = struct{}{}
	}
}

func (c *Controller) forget(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.refused, uid)
	delete(c.failed, uid)
}

func (c *Controller) noteState(err error) {
	if err == nil {
		c.stateError = ""
	} else if c.stateError == "" {
		c.stateError = err.Error()
		c.opts.Events.Emit(event.StateFailed{Path: c.file.path(), Error: c.stateError})
	}
}

// explain logs each refusal once in an outage.
func (c *Controller) explain(p *pods.Pod, refusals []refusal) {
	for _, r := range refusals {
		if c.isNew(p.UID, r) {
			c.opts.Events.Emit(event.RepairSkipped{
				Volume: r.subject, Cause: event.AfterRepairRefused,
				Detail: fmt.Sprintf("the annotation %s of pod %s/%s is not followed: %s", pods.AfterRepairAnnotation, p.Namespace, p.Name, r.why),
			})
		}
	}
}

// noteIgnored logs the act that is none, once in an outage.
func (c *Controller) noteIgnored(p *pods.Pod, volumes []volume.Volume) {
	for _, v := range volumes {
		for _, m := range v.Mounts {
			if m.Pod.UID == p.UID && m.Pod.Fault.Ignored && c.isNew(p.UID, refusal{subject: subjectOf(v, m, p)}) {
				c.opts.Events.Emit(event.OpenFilesIgnored{Volume: subjectOf(v, m, p), Detail: m.Pod.Fault.Detail})
			}
		}
	}
}

func (c *Controller) isNew(uid string, r refusal) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.refused[uid], func(old refusal) bool { return old.subject.Outage == r.subject.Outage && old.why == r.why }) {
		return false
	}
	c.refused[uid] = append(slices.DeleteFunc(c.refused[uid], func(old refusal) bool {
		return old.subject.Handle == r.subject.Handle && old.subject.Outage != r.subject.Outage
	}), r)
	return true
}
