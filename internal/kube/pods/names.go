package pods

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/registry/volume"
)

const (
	// describeTimeout is how long the log line of a fault, and so its repair, waits for a claim's name.
	describeTimeout = 500 * time.Millisecond
	// claimLife is how long an answer is kept. A failure is kept too, so that pods that share a volume wait once.
	claimLife = 30 * time.Second
)

// Describe is a registry.VolumeOptions.Describe. It makes a call only for a pod with several claims.
func (c *Cache) Describe(ctx context.Context, target volume.Mount) volume.Names {
	found := c.Get(target.Pod.UID)
	if found == nil {
		return volume.Names{}
	}
	names, complete := found.names(target)
	if !complete && c.Synced() && !c.claims.failedLately(target.Name) {
		ctx, cancel := context.WithTimeout(ctx, describeTimeout)
		defer cancel()
		if claim, err := c.claims.of(ctx, target.Name); err == nil && claim.Namespace == found.Namespace {
			names.Claim = claim.Name
		}
	}
	return names
}

// names returns what the pod itself tells. Of several claims, it does not tell which is at the target path.
func (p *Pod) names(target volume.Mount) (names volume.Names, complete bool) {
	names = volume.Names{Namespace: p.Namespace, Name: p.Name}
	if !target.Ephemeral && len(p.Claims) == 1 {
		for names.Claim = range p.Claims {
			break
		}
	}
	return names, target.Ephemeral || names.Claim != ""
}

// ClaimOf returns the claim that the PersistentVolume of this name is bound to.
func (c *Cache) ClaimOf(ctx context.Context, name string) (corev1.ObjectReference, error) {
	return c.claims.of(ctx, name)
}

// claims finds the claim that a PersistentVolume is bound to.
type claims struct {
	client *kube.Client

	mu       sync.Mutex
	byVolume map[string]claimAnswer
}

type claimAnswer struct {
	claim corev1.ObjectReference
	err   error
	at    time.Time
}

func (c *claims) cached(name string) (answer claimAnswer, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byVolume, func(_ string, a claimAnswer) bool { return time.Since(a.at) > claimLife })
	answer, known = c.byVolume[name]
	return answer, known
}

func (c *claims) failedLately(name string) bool {
	answer, _ := c.cached(name)
	return answer.err != nil
}

func (c *claims) of(ctx context.Context, name string) (corev1.ObjectReference, error) {
	if answer, known := c.cached(name); known && answer.err == nil {
		return answer.claim, nil
	}
	var answer claimAnswer
	var pv corev1.PersistentVolume
	answer.err = c.client.Get(ctx, kube.GetVolume(), name, &pv)
	if ref := pv.Spec.ClaimRef; ref != nil {
		answer.claim = corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	} else if answer.err == nil {
		answer.err = fmt.Errorf("PersistentVolume %s is bound to no claim", name)
	}
	answer.at = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byVolume == nil {
		c.byVolume = map[string]claimAnswer{}
	}
	c.byVolume[name] = answer
	return answer.claim, answer.err
}
