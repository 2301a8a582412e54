package kube

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/registry"
)

const (
	// describePatience is how long the log line of a fault, and so its repair, waits for a claim's name.
	describePatience = 500 * time.Millisecond
	// claimLife is how long an answer is kept. A failure is kept too, so that pods that share a volume wait once.
	claimLife = 30 * time.Second
)

// Describe is a registry.VolumeOptions.Describe. It makes a call only for a pod with several claims.
func (p *Pods) Describe(ctx context.Context, target registry.Mount) registry.Names {
	found := p.get(target.Pod.UID)
	if found == nil {
		return registry.Names{}
	}
	names := registry.Names{Namespace: found.namespace, Name: found.name}
	switch {
	case target.Ephemeral:
	case len(found.claims) == 1:
		for names.Claim = range found.claims {
			break
		}
	case p.current() && !p.claims.failedLately(target.Name):
		ctx, cancel := context.WithTimeout(ctx, describePatience)
		defer cancel()
		if claim, err := p.claims.of(ctx, target.Name); err == nil && claim.Namespace == found.namespace {
			names.Claim = claim.Name
		}
	}
	return names
}

// claims finds the claim that a PersistentVolume is bound to.
type claims struct {
	client *Client

	mu       sync.Mutex
	byVolume map[string]claimAnswer
}

type claimAnswer struct {
	claim corev1.ObjectReference
	err   error
	at    time.Time
}

func (c *claims) recall(volume string) (answer claimAnswer, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byVolume, func(_ string, a claimAnswer) bool { return time.Since(a.at) > claimLife })
	answer, known = c.byVolume[volume]
	return answer, known
}

func (c *claims) failedLately(volume string) bool {
	answer, _ := c.recall(volume)
	return answer.err != nil
}

func (c *claims) of(ctx context.Context, volume string) (corev1.ObjectReference, error) {
	if answer, known := c.recall(volume); known && answer.err == nil {
		return answer.claim, nil
	}
	var answer claimAnswer
	var pv corev1.PersistentVolume
	answer.err = c.client.get(ctx, getVolume(), volume, &pv)
	if ref := pv.Spec.ClaimRef; ref != nil {
		answer.claim = corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}
	} else if answer.err == nil {
		answer.err = fmt.Errorf("PersistentVolume %s is bound to no claim", volume)
	}
	answer.at = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byVolume == nil {
		c.byVolume = map[string]claimAnswer{}
	}
	c.byVolume[volume] = answer
	return answer.claim, answer.err
}
