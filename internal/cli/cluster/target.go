package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/kube/remote"
)

// kind is what a name on the command line may be that of.
type kind string

const (
	claimKind kind = "pvc"
	podKind   kind = "pod"
	nodeKind  kind = "node"
)

// spellings are kubectl's, and "claim".
var spellings = map[string]kind{
	"pvc": claimKind, "claim": claimKind, "persistentvolumeclaim": claimKind, "persistentvolumeclaims": claimKind,
	"po": podKind, "pod": podKind, "pods": podKind, "no": nodeKind, "node": nodeKind, "nodes": nodeKind,
}

// target is a claim, a pod or a node, and the nodes that it leads to.
type target struct {
	kind kind
	name string
	// monitors has an entry, perhaps empty, for each of the target's nodes.
	monitors map[string][]remote.Monitor
	// pods holds the UIDs of the pod, or of the claim's. persistentVolume is the claim's.
	pods             []string
	persistentVolume string
}

func (t target) String() string { return string(t.kind) + "/" + t.name }

func (t target) nodes() []string { return slices.Sorted(maps.Keys(t.monitors)) }

var errNoSuchNode = errors.New("no such node")

// find takes KIND/NAME, or a name that only one claim, pod or node has.
func (c Commands) find(ctx context.Context, argument string) (target, error) {
	kinds, name := []kind{claimKind, podKind, nodeKind}, argument
	if prefix, rest, ok := strings.Cut(argument, "/"); ok {
		kinds, name = []kind{spellings[prefix]}, rest
	}
	if kinds[0] == "" || name == "" {
		return target{}, fmt.Errorf("%q is none of NAME, pvc/NAME, pod/NAME and node/NAME", argument)
	}
	monitors, err := c.Client.Monitors(ctx)
	if err != nil {
		return target{}, err
	}
	var found []target
	for _, k := range kinds {
		t := target{kind: k, name: name, monitors: map[string][]remote.Monitor{}}
		switch err := c.locate(ctx, &t, monitors); {
		case err == nil:
			found = append(found, t)
		case apierrors.IsNotFound(err) || errors.Is(err, errNoSuchNode):
		case apierrors.IsForbidden(err) && len(kinds) > 1:
			return target{}, fmt.Errorf("cannot tell whether %s is meant; write pvc/, pod/ or node/ before the name: %w", t, err)
		default:
			return target{}, fmt.Errorf("looking for %s: %w", t, err)
		}
	}
	switch {
	case len(found) == 0:
		return target{}, fmt.Errorf("%s is neither a claim or pod in namespace %s, nor a node with a monitor", argument, c.Namespace)
	case len(found) > 1:
		return target{}, fmt.Errorf("%s could mean several things; give one of %v", name, found)
	case len(found[0].monitors) == 0:
		return target{}, fmt.Errorf("%s is in use on no node", found[0])
	}
	return found[0], nil
}

func (c Commands) locate(ctx context.Context, t *target, monitors map[string][]remote.Monitor) (err error) {
	add := func(node, uid string) {
		if node != "" {
			t.monitors[node], t.pods = monitors[node], append(t.pods, uid)
		}
	}
	switch t.kind {
	case nodeKind:
		if t.monitors[t.name] = monitors[t.name]; monitors[t.name] == nil {
			return errNoSuchNode
		}
		return nil
	case podKind:
		pod, err := c.Client.Pod(ctx, c.Namespace, t.name)
		add(pod.Spec.NodeName, string(pod.UID))
		return err
	default:
		if t.persistentVolume, err = c.Client.VolumeOf(ctx, c.Namespace, t.name); err != nil {
			return err
		}
		pods, err := c.Client.Pods(ctx, c.Namespace, "")
		for _, pod := range pods {
			if slices.Contains(remote.ClaimsOf(pod), t.name) && !remote.Finished(pod) {
				add(pod.Spec.NodeName, string(pod.UID))
			}
		}
		return err
	}
}

// monitorOn returns any monitor that runs, since a command there reaches all on its node.
func (t target) monitorOn(node string) (remote.Monitor, error) {
	monitors := t.monitors[node]
	if len(monitors) == 0 {
		return remote.Monitor{}, errors.New("it has no monitor")
	}
	if i := slices.IndexFunc(monitors, func(m remote.Monitor) bool { return m.Down == "" }); i >= 0 {
		return monitors[i], nil
	}
	return remote.Monitor{}, fmt.Errorf("its monitor %s does not run: %s", monitors[0], monitors[0].Down)
}
