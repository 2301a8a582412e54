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
	// claimLife is how long an answer is kept at least. A failure is kept too, so that pods that share a volume wait once.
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

// NoteVolume spares ClaimOf a call for a PersistentVolume that has just been read.
func (c *Cache) NoteVolume(name string, pv *corev1.PersistentVolume) { c.claims.note(name, pv, nil) }

// claims finds the claim that a PersistentVolume is bound to.
type claims struct {
	pods *Cache

	mu       sync.Mutex
	byVolume map[string]claimAnswer
}

type claimAnswer struct {
	claim corev1.ObjectReference
	err   error
	at    time.Time
	// user is the UID of a pod that has the claim, which cannot be deleted or bound anew while that is there.
	user string
}

func (c *claims) expired(a claimAnswer) bool {
	return time.Since(a.at) > claimLife && c.pods.Get(a.user) == nil
}

func (c *claims) cached(name string) (claimAnswer, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if answer, known := c.byVolume[name]; known && !c.expired(answer) {
		return answer, true
	}
	return claimAnswer{}, false
}

func (c *claims) failedLately(name string) bool {
	answer, _ := c.cached(name)
	return answer.err != nil
}

func (c *claims) of(ctx context.Context, name string) (corev1.ObjectReference, error) {
	answer, known := c.cached(name)
	if !known || answer.err != nil {
		var pv corev1.PersistentVolume
		err := c.pods.client.Get(ctx, kube.GetVolume(), name, &pv)
		answer = c.note(name, &pv, err)
	}
	return answer.claim, answer.err
}

func (c *claims) note(name string, pv *corev1.PersistentVolume, err error) claimAnswer {
	answer := claimAnswer{err: err, at: time.Now()}
	if ref := pv.Spec.ClaimRef; ref != nil {
		answer.claim = corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
		answer.user = c.pods.userOf(answer.claim)
	} else if err == nil {
		answer.err = fmt.Errorf("PersistentVolume %s is bound to no claim", name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byVolume == nil {
		c.byVolume = map[string]claimAnswer{}
	}
	maps.DeleteFunc(c.byVolume, func(_ string, a claimAnswer) bool { return c.expired(a) })
	c.byVolume[name] = answer
	return answer
}

// userOf returns the UID of a pod that has the claim, or "".
func (c *Cache) userOf(claim corev1.ObjectReference) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, p := range c.byUID {
		if _, has := p.Claims[claim.Name]; has && p.Namespace == claim.Namespace && !p.Leaving {
			return uid
		}
	}
	return ""
}
