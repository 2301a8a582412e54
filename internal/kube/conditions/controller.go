package conditions

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/kube/queue"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Controller writes the pod condition. It compares with the cached pod, so it
// makes a call only where the two differ. Each pod has a backoff of its own.
type Controller struct {
	client *kube.Client
	pods   *pods.Cache
	health *kube.Health
	queue  *queue.Queue[string] // of pods' UIDs
	// sent holds what was written to each pod and has not come back by the watch. Run owns it.
	sent map[string]pods.Condition

	mu      sync.Mutex
	volumes map[volume.ID]map[podVolume]finding
}

type podVolume struct{ uid, name string }

// New must be called before the cache runs.
func New(client *kube.Client, cache *pods.Cache, events event.Sink) *Controller {
	c := &Controller{
		client: client, pods: cache, health: kube.NewHealth(events, "pods/status"), queue: queue.New[string](),
		sent: map[string]pods.Condition{}, volumes: map[volume.ID]map[podVolume]finding{},
	}
	cache.Subscribe(c.queue.Add)
	return c
}

// Notice is for registry.Volumes.Subscribe.
func (c *Controller) Notice(v volume.Volume) {
	now := map[podVolume]finding{}
	for _, m := range v.Mounts {
		if m.Kind == volume.Target {
			now[podVolume{m.Pod.UID, m.Name}] = findingAt(v, m)
		}
	}
	c.mu.Lock()
	was := c.volumes[v.ID]
	if c.volumes[v.ID] = now; len(now) == 0 {
		delete(c.volumes, v.ID)
	}
	c.mu.Unlock()
	if !maps.Equal(was, now) {
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now)) {
			c.queue.Add(key.uid)
		}
	}
}

// Run sets conditions until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	c.queue.Run(ctx, func(uid string) error {
		err := c.reconcile(ctx, uid)
		if err != nil || !c.queue.OthersFail(uid) {
			c.health.Note(ctx, err)
		}
		return err
	})
}

func (c *Controller) reconcile(ctx context.Context, uid string) error {
	cached := c.pods.Get(uid)
	if cached == nil || cached.Leaving {
		delete(c.sent, uid)
		return nil
	}
	p := *cached
	if sent, ok := c.sent[uid]; ok && sent != p.Condition {
		p.Condition = sent
	} else {
		delete(c.sent, uid)
	}
	wanted := decide(&p, c.findingsOf(uid), func() []string {
		table, _ := mount.ReadTable(mount.OwnTable) // without it, the volumes that failed are still waited for
		return mountedNames(table, uid)
	})
	if wanted == p.Condition {
		return nil
	}
	err := c.patch(ctx, &p, wanted)
	if err == nil {
		c.sent[uid] = wanted
	} else if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || hasOtherUID(err) {
		return nil // the pod has gone, or another has its name
	}
	return err
}

// hasOtherUID tells the failed precondition from other invalid patches, such as one that admission refuses.
func hasOtherUID(err error) bool {
	cause, found := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	return found && cause.Field == "metadata.uid"
}

// findingsOf keeps the worse finding for a mount that passes from one volume to another, as when its data file is lost.
func (c *Controller) findingsOf(uid string) map[string]finding {
	c.mu.Lock()
	defer c.mu.Unlock()
	byName := map[string]finding{}
	for _, findings := range c.volumes {
		for key, found := range findings {
			if key.uid == uid && found.state > byName[key.name].state {
				byName[key.name] = found
			}
		}
	}
	return byName
}

// patch merges by the condition's type, so it leaves kubelet's own alone. The UID is a precondition.
func (c *Controller) patch(ctx context.Context, p *pods.Pod, wanted pods.Condition) error {
	var transition metav1.Time
	if wanted.Status != p.Condition.Status {
		transition = metav1.Now()
	}
	// Not corev1.PodCondition, which would omit an empty message and so keep the old one.
	condition, err := json.Marshal(struct {
		Type       corev1.PodConditionType `json:"type"`
		Status     corev1.ConditionStatus  `json:"status"`
		Reason     string                  `json:"reason"`
		Message    string                  `json:"message"`
		Written    metav1.Time             `json:"lastProbeTime"`
		Transition metav1.Time             `json:"lastTransitionTime,omitzero"`
	}{pods.ConditionType, wanted.Status, wanted.Reason, wanted.Message, metav1.Now(), transition})
	if err != nil {
		return fmt.Errorf("encoding the condition of pod %s: %w", p.Name, err)
	}
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[%s]}}`, p.UID, condition)
	return c.client.Patch(ctx, kube.PatchPodStatus(p.Namespace), p.Name, body)
}
