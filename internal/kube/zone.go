package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// uninitialized taints a new node until its cloud's controller has labelled it.
const uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// Zone returns the node's zone, or "" if it has none or ctx ends. It asks until it knows.
func (c *Client) Zone(ctx context.Context, events event.Sink) string {
	health := NewHealth(events, "nodes")
	// The jitter keeps a fleet from returning to the API server in step.
	wait := backoff.NewExponentialBackOff(backoff.WithMultiplier(2), backoff.WithMaxInterval(5*time.Minute), backoff.WithMaxElapsedTime(0))
	for {
		var node corev1.Node
		err := c.Get(ctx, GetNode(), c.node, &node)
		if apierrors.IsNotFound(err) {
			err = fmt.Errorf("no pod will be found or repaired; give this node's name in --node-name: %w", err)
		}
		health.Note(ctx, err)
		zone := node.Labels[corev1.LabelTopologyZone]
		awaited := zone == "" && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitialized })
		if (err == nil && !awaited) || !pace.Sleep(ctx, wait.NextBackOff()) {
			return zone
		}
	}
}
