package nodecondition

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// heartbeatEvery is kubelet's own pace. The heartbeat's age shows a condition that no monitor keeps any more.
const heartbeatEvery = 5 * time.Minute

// Options say how long the Controller waits.
type Options struct {
	// After is how long a failure must last, so that a repair has its chance first.
	After time.Duration
	// FirstCheck is how long the inventory may take to report a volume that hangs.
	FirstCheck time.Duration
	Events     event.Sink
}

// Controller writes the condition.
type Controller struct {
	client *kube.Client
	opts   Options
	health *kube.Health
	queue  *queue.Queue[struct{}]

	// Run owns these.
	failed    map[group]bool
	onNode    condition
	writtenAt time.Time

	mu      sync.Mutex
	volumes map[volume.ID]evidence
}

// New returns a Controller that has heard of no volume.
func New(client *kube.Client, opts Options) *Controller {
	return &Controller{
		client: client, opts: opts, health: kube.NewHealth(opts.Events, "nodes/status"),
		queue: queue.New[struct{}](), volumes: map[volume.ID]evidence{},
	}
}

// Notice is for registry.Volumes.Subscribe.
func (c *Controller) Notice(v volume.Volume) {
	now := evidenceOf(v)
	c.mu.Lock()
	defer c.mu.Unlock()
	was, known := c.volumes[v.ID]
	if c.volumes[v.ID] = now; v.Gone {
		delete(c.volumes, v.ID)
	}
	if !known || was != now || v.Gone {
		c.queue.Add(struct{}{})
	}
}

// Run keeps the condition until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	settled := time.Now().Add(c.opts.FirstCheck + c.opts.After)
	c.queue.Add(struct{}{})
	c.queue.Run(ctx, func(struct{}) error {
		err := c.reconcile(ctx, settled)
		c.health.Note(ctx, err)
		return err
	})
}

// reconcile leaves an earlier monitor's True alone until the time at which this one would have found the same.
func (c *Controller) reconcile(ctx context.Context, settled time.Time) error {
	now := time.Now()
	c.mu.Lock()
	failed, next := decide(c.volumes, c.failed, c.opts.After, now)
	c.mu.Unlock()
	if c.failed = failed; !next.IsZero() {
		c.wakeAt(next)
	}
	wanted := describe(failed)
	if c.writtenAt.IsZero() {
		if err := c.read(ctx); err != nil {
			return err
		}
		if c.onNode.status == corev1.ConditionTrue && wanted == available && (now.Before(settled) || !next.IsZero()) {
			if now.Before(settled) {
				c.wakeAt(settled)
			}
			return nil
		}
	}
	if wanted != c.onNode || now.Sub(c.writtenAt) >= heartbeatEvery {
		if err := c.write(ctx, wanted); err != nil {
			// It may have been written all the same, so the next try reads first.
			c.onNode, c.writtenAt = condition{}, time.Time{}
			return err
		}
		c.onNode, c.writtenAt = wanted, now
	}
	c.wakeAt(c.writtenAt.Add(heartbeatEvery))
	return nil
}

func (c *Controller) wakeAt(at time.Time) { c.queue.AddAfter(struct{}{}, time.Until(at)) }

// read asks once, however many volumes are reported while an earlier monitor's condition stands.
func (c *Controller) read(ctx context.Context) error {
	if c.onNode != (condition{}) {
		return nil
	}
	var node corev1.Node
	err := c.client.Get(ctx, kube.GetNode(), c.client.Node(), &node)
	for _, found := range node.Status.Conditions {
		if found.Type == Type {
			c.onNode = condition{found.Status, found.Reason, found.Message}
		}
	}
	return err
}

// write merges by the condition's type, so it leaves kubelet's own alone.
func (c *Controller) write(ctx context.Context, wanted condition) error {
	var transition metav1.Time
	if wanted.status != c.onNode.status {
		transition = metav1.Now()
	}
	// Not corev1.NodeCondition, whose null for an unchanged time would remove it.
	text, err := json.Marshal(struct {
		Type       corev1.NodeConditionType `json:"type"`
		Status     corev1.ConditionStatus   `json:"status"`
		Reason     string                   `json:"reason"`
		Message    string                   `json:"message"`
		Heartbeat  metav1.Time              `json:"lastHeartbeatTime"`
		Transition metav1.Time              `json:"lastTransitionTime,omitzero"`
	}{Type, wanted.status, wanted.reason, wanted.message, metav1.Now(), transition})
	if err != nil {
		return fmt.Errorf("encoding the Node's condition: %w", err)
	}
	return c.client.Patch(ctx, kube.PatchNodeStatus(), c.client.Node(), fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, text))
}
