package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Conditions keeps the pod condition true to the volumes. It compares with the
// cached pod, so it makes a call only where the two differ.
type Conditions struct {
	pods    *Pods
	trouble trouble
	wake    pace.Signal
	// sent holds what was written to each pod and has not come back by the watch. Run owns it.
	sent map[string]verdict

	mu       sync.Mutex
	volumes  map[registry.VolumeID]map[podVolume]finding
	stranded map[string]time.Time
	due      map[string]struct{}
}

type podVolume struct{ uid, name string }

// NewConditions must be called before pods.Run.
func NewConditions(pods *Pods, events event.Sink) *Conditions {
	c := &Conditions{
		pods: pods, trouble: trouble{events: events, resource: "pods/status"}, wake: pace.NewSignal(),
		sent: map[string]verdict{}, volumes: map[registry.VolumeID]map[podVolume]finding{}, stranded: map[string]time.Time{}, due: map[string]struct{}{},
	}
	pods.Subscribe(c.review)
	return c
}

// Notice is for registry.Volumes.Subscribe.
func (c *Conditions) Notice(volume registry.Volume) {
	now := map[podVolume]finding{}
	for _, m := range volume.Mounts {
		switch key := (podVolume{m.Pod.UID, m.Name}); {
		case m.Kind != registry.Target:
		case volume.Condition == registry.Unhealthy && volume.HealthAt(m.Path).Faulty():
			now[key] = finding{fault: volume.Reason}
		default:
			now[key] = finding{doubtful: m.Faulty()}
		}
	}
	c.mu.Lock()
	was := c.volumes[volume.ID]
	if c.volumes[volume.ID] = now; len(now) == 0 {
		delete(c.volumes, volume.ID)
	}
	c.mu.Unlock()
	if !maps.Equal(was, now) {
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(now)) {
			c.review(key.uid)
		}
	}
}

// Observe is an event.Sink.
func (c *Conditions) Observe(e event.Event) {
	if e, ok := e.(event.PodRestartNeeded); ok && strands(e) {
		for _, uid := range e.Pods {
			c.mu.Lock()
			c.stranded[uid] = time.Now()
			c.mu.Unlock()
			c.review(uid)
		}
	}
}

func (c *Conditions) review(uid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due[uid] = struct{}{}
	c.wake.Send()
}

// Run sets conditions until ctx ends.
func (c *Conditions) Run(ctx context.Context) {
	wait := newBackoff(30 * time.Second)
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
		c.mu.Lock()
		due := c.due
		c.due = map[string]struct{}{}
		c.mu.Unlock()
		var failure error
		for uid := range due {
			// One pod's refusal must not hold up the others. An API server that is away fails them all.
			if failure != nil && !refused(failure) {
				c.review(uid)
			} else if err := c.reconcile(ctx, uid); err != nil {
				failure = err
				c.review(uid)
			}
		}
		if c.trouble.note(ctx, failure); failure == nil {
			wait.Reset()
		} else if !pace.Sleep(ctx, wait.NextBackOff()) {
			return
		}
	}
}

func (c *Conditions) reconcile(ctx context.Context, uid string) error {
	cached := c.pods.get(uid)
	if cached == nil || cached.leaving {
		delete(c.sent, uid)
		c.mu.Lock()
		defer c.mu.Unlock()
		if cached != nil || c.pods.current() {
			delete(c.stranded, uid)
		}
		return nil
	}
	p := *cached
	if sent, ok := c.sent[uid]; ok && sent != p.condition {
		p.condition = sent
	} else {
		delete(c.sent, uid)
	}
	wanted := c.standingOf(uid).judge(&p, func() []string {
		table, _ := mount.ReadTable(mount.OwnTable) // without it, the volume that failed is still waited for
		return volumeNames(table, uid)
	})
	if wanted == p.condition {
		return nil
	}
	err := c.patch(ctx, &p, wanted)
	if err == nil {
		c.sent[uid] = wanted
	} else if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
		return nil // the pod has gone, or another has its name
	}
	return err
}

// volumeNames returns kubelet's names for those of a pod's CSI volumes that the inventory takes in: the
// ones that are mounted and have their data. The inventory itself lists a volume only after its first check.
func volumeNames(table mount.Table, uid string) (names []string) {
	for _, entry := range table {
		if place, ok := kubeletdir.ParseTarget(entry.Path); ok && place.Pod == uid {
			if _, err := kubeletdir.ReadData(entry.Path); err == nil {
				names = append(names, place.Name)
			}
		}
	}
	return names
}

func (c *Conditions) standingOf(uid string) standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pods.get(uid); p != nil && p.condition.reason != reasonRestartNeeded && p.restartedSince(c.stranded[uid]) {
		delete(c.stranded, uid) // or a container that stops later would bring it back
	}
	s := standing{findings: map[string]finding{}, stranded: c.stranded[uid]}
	for _, findings := range c.volumes {
		for key, found := range findings {
			if key.uid == uid {
				s.findings[key.name] = found
			}
		}
	}
	return s
}

// patch merges by the condition's type, so it leaves kubelet's own alone. The UID is a precondition.
func (c *Conditions) patch(ctx context.Context, p *pod, v verdict) error {
	// Not corev1.PodCondition, which would omit an empty message and so keep the old one.
	condition, err := json.Marshal(struct {
		Type    corev1.PodConditionType `json:"type"`
		Status  corev1.ConditionStatus  `json:"status"`
		Reason  string                  `json:"reason"`
		Message string                  `json:"message"`
		Judged  metav1.Time             `json:"lastProbeTime"`
		Since   metav1.Time             `json:"lastTransitionTime,omitzero"`
	}{ConditionType, v.status, v.reason, v.message, metav1.Now(), transitionTime(p.condition, v)})
	if err != nil {
		return fmt.Errorf("encoding the condition of pod %s: %w", p.name, err)
	}
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"conditions":[%s]}}`, p.uid, condition)
	permission := patchPodStatus(p.namespace)
	request := c.pods.client.request(permission, p.name).SetHeader("Content-Type", string(types.StrategicMergePatchType))
	return permission.explain(p.name, request.Timeout(callTimeout).Body(body).Do(ctx).Error())
}

func transitionTime(was, now verdict) metav1.Time {
	if was.status == now.status {
		return metav1.Time{}
	}
	return metav1.Now()
}
