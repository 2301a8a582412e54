package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/remote"
	"github.com/csi-medic/csi-medic/internal/report/summary"
)

// node is one node, and what each of its monitors has answered.
type node struct {
	name, zone string
	monitors   []remote.Monitor
	answers    []answer
}

type answer struct {
	summary.Node
	err error
}

// ask fails only for a lack of the user's rights, which would make every node look silent.
func (n *node) ask(ctx context.Context, client *remote.Client) error {
	n.answers = make([]answer, len(n.monitors))
	var asking errgroup.Group
	for i, m := range n.monitors {
		if m.Down != "" {
			continue
		}
		asking.Go(func() error {
			a := &n.answers[i]
			switch a.Node, a.err = client.Summary(ctx, m); {
			case errors.Is(a.err, remote.ErrForbidden):
				return a.err
			case a.err != nil:
				a.err = cmp.Or(context.Cause(ctx), a.err)
			default:
				namePods(ctx, client, n.name, a.Troubled)
			}
			return nil
		})
	}
	return asking.Wait()
}

// namePods is for a monitor that has no API server, such as a sidecar. A pod that the user may not see keeps its UID.
func namePods(ctx context.Context, client *remote.Client, node string, volumes []summary.Volume) {
	pods := sync.OnceValue(func() []corev1.Pod {
		pods, _ := client.Pods(ctx, "", node)
		return pods
	})
	for _, v := range volumes {
		for i := range v.Pods {
			user := &v.Pods[i].User
			if user.Name != "" {
				continue
			}
			if found := slices.IndexFunc(pods(), func(p corev1.Pod) bool { return string(p.UID) == user.UID }); found >= 0 {
				pod := pods()[found]
				user.Namespace, user.Name, user.Claim = pod.Namespace, pod.Name, claimOn(ctx, client, pod, user.PersistentVolume)
			}
		}
	}
}

func claimOn(ctx context.Context, client *remote.Client, pod corev1.Pod, persistentVolume string) string {
	if persistentVolume == "" {
		return ""
	}
	for _, claim := range remote.ClaimsOf(pod) {
		if bound, _ := client.VolumeOf(ctx, pod.Namespace, claim); bound == persistentVolume {
			return claim
		}
	}
	return ""
}

func (n *node) seesAllDrivers() bool {
	return slices.ContainsFunc(n.monitors, func(m remote.Monitor) bool { return !m.Sidecar })
}

// addTo takes each volume from the first monitor that reports it. The node has answered if all
// its monitors have and, in a cluster that has the DaemonSet, they are not only sidecars.
func (n *node) addTo(view *View, daemonSet bool) {
	for _, a := range n.answers {
		n.zone = cmp.Or(n.zone, a.Zone)
	}
	note := func(monitor string, status NodeStatus, detail string) {
		view.Nodes = append(view.Nodes, NodeProblem{n.name, n.zone, monitor, status, detail, onNode(byNodeStatus[status], n.name)})
	}
	if len(n.monitors) == 0 {
		note("", Missing, "no monitor's pod is on this node")
		return
	}
	type volumeID struct{ driver, handle string }
	seen := map[volumeID]bool{}
	answered, whole := 0, false
	for i, m := range n.monitors {
		switch a := n.answers[i]; {
		case m.Down != "":
			note(m.String(), NotRunning, m.Down)
		case errors.Is(a.err, remote.ErrOutdated):
			note(m.String(), Outdated, a.err.Error())
		case a.err != nil:
			note(m.String(), Silent, a.err.Error())
		default:
			if answered++; !whole {
				view.Totals.Volumes, whole = view.Totals.Volumes+a.Volumes, !m.Sidecar
			}
			for _, v := range a.Troubled {
				if id := (volumeID{v.Driver, v.Handle}); !seen[id] {
					seen[id], view.Problems = true, append(view.Problems, problemsOf(n.name, n.zone, v)...)
				}
			}
			a.eachTrouble(func(status NodeStatus, detail string) { note(m.String(), status, detail) })
		}
	}
	if daemonSet && !n.seesAllDrivers() {
		note("", Missing, "only a driver's sidecar is on this node")
	} else if answered == len(n.monitors) {
		view.Totals.Answered++
	}
}

// eachTrouble goes through what a monitor says of itself.
func (a answer) eachTrouble(note func(status NodeStatus, detail string)) {
	if a.Paused {
		note(Paused, "nothing is repaired")
	}
	if a.ConfigRejected {
		note(ConfigRejected, "an older configuration is in force")
	}
	for _, source := range a.Degraded {
		note(Degraded, string(source))
	}
	for _, provider := range a.ProvidersDown {
		note(ProviderDown, provider)
	}
	for _, provider := range a.ProvidersMoved {
		note(ProviderMoved, provider)
	}
}
