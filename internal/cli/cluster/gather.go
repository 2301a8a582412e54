package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/kube/remote"
)

// Nodes are asked atOnce at a time. One that has not answered within its turn goes on
// waiting without holding the others up, so a lost zone costs one deadline and not many.
const (
	atOnce = 100
	turn   = 200 * time.Millisecond
)

// Scope says what a view covers.
type Scope struct {
	// Namespace is empty for all. NodeSelector selects nodes by their labels.
	Namespace, NodeSelector string
	// NodeTimeout is how long each node has to answer.
	NodeTimeout time.Duration
}

// gather fails only if the API server does. What is wrong with a node is part of the view.
func gather(ctx context.Context, client *remote.Client, scope Scope) (View, error) {
	view := View{Problems: []Problem{}, Nodes: []NodeProblem{}}
	nodes, unlisted, err := listNodes(ctx, client, scope.NodeSelector)
	if err != nil {
		return view, err
	}
	asking, asked := errgroup.WithContext(ctx)
	turns := semaphore.NewWeighted(atOnce)
	for _, n := range nodes {
		if turns.Acquire(asked, 1) != nil {
			break
		}
		asking.Go(func() error {
			release := sync.OnceFunc(func() { turns.Release(1) })
			defer release()
			defer time.AfterFunc(turn, release).Stop()
			inTime, cancel := context.WithTimeoutCause(asked, scope.NodeTimeout, fmt.Errorf("no answer in %v", scope.NodeTimeout))
			defer cancel()
			return n.ask(inTime, client)
		})
	}
	if err := cmp.Or(asking.Wait(), ctx.Err()); err != nil {
		return view, err
	}
	view.Totals = Totals{Nodes: len(nodes), NodesUnlisted: unlisted}
	daemonSet := slices.ContainsFunc(nodes, (*node).seesAllDrivers)
	for _, n := range nodes {
		n.addTo(&view, daemonSet)
	}
	if scope.Namespace != "" {
		view.keepNamespace(scope.Namespace)
	}
	view.sort()
	return view, nil
}

// listNodes makes do with the monitors' nodes for a user who may not list them all.
func listNodes(ctx context.Context, client *remote.Client, selector string) (nodes []*node, unlisted bool, err error) {
	var zones map[string]string
	var zonesErr error
	var listing sync.WaitGroup
	listing.Go(func() { zones, zonesErr = client.Zones(ctx, selector) })
	monitors, err := client.Monitors(ctx)
	listing.Wait()
	if unlisted = apierrors.IsForbidden(zonesErr) && selector == ""; unlisted {
		zones, zonesErr = map[string]string{}, nil
		for name := range monitors {
			zones[name] = ""
		}
	}
	if err := cmp.Or(err, zonesErr); err != nil {
		return nil, false, err
	}
	if len(zones) == 0 {
		return nil, false, errors.New("no Linux node matches --selector")
	}
	for name, zone := range zones {
		nodes = append(nodes, &node{name: name, zone: zone, monitors: monitors[name]})
	}
	return nodes, unlisted, nil
}
