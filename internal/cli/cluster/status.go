package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/kube/remote"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
)

// Commands act on one cluster.
type Commands struct {
	display.Screen
	Client *remote.Client
	// Namespace is where a claim's or a pod's name is looked up.
	Namespace string
}

// Status shows the view once.
func (c Commands) Status(ctx context.Context, scope Scope, output display.Output) error {
	view, err := gather(ctx, c.Client, scope)
	if err == nil {
		err = c.show(view, output)
	}
	if err == nil && view.Totals.Answered == 0 {
		return errors.New("no node has answered")
	}
	return err
}

// Watch shows the view, and again whenever it has changed, until ctx ends. Only at first is a failure final.
func (c Commands) Watch(ctx context.Context, scope Scope, output display.Output, interval time.Duration) error {
	var shown *View
	for first := true; first || pace.Sleep(ctx, interval); first = false {
		view, err := gather(ctx, c.Client, scope)
		switch {
		case ctx.Err() != nil:
		case err != nil && first:
			return err
		case err != nil:
			c.Warnf("the view above is out of date: %v", err)
			shown = nil
		case shown == nil || !view.sameAs(*shown):
			if output != display.JSON {
				c.Printf("--- %s", time.Now().Format(time.RFC3339))
			}
			if err := c.show(view, output); err != nil {
				return err
			}
			shown = &view
		}
	}
	return nil
}

// sameAs overlooks what changes all the time without being news.
func (v View) sameAs(other View) bool {
	v.Totals.Volumes = other.Totals.Volumes
	return v.Totals == other.Totals &&
		slices.EqualFunc(v.Problems, other.Problems, func(a, b Problem) bool {
			sameTime := a.Since.Equal(b.Since)
			a.Attempts, a.Since = b.Attempts, b.Since
			return sameTime && a == b
		}) &&
		slices.EqualFunc(v.Nodes, other.Nodes, func(a, b NodeProblem) bool {
			return a == b || (a.Node == b.Node && a.Status == Silent && b.Status == Silent)
		})
}

func (c Commands) show(view View, output display.Output) error {
	if view.Totals.NodesUnlisted {
		c.Warnf("you may not list nodes, so those with no monitor are not shown")
	}
	if output == display.JSON {
		return display.PrintJSON(c.Screen, view)
	}
	c.Printf("%s", view.headline())
	// The remedy is the longest cell, so it stays last.
	line := func(narrow, wide []string, remedy string) []string {
		if output != display.Wide {
			wide = nil
		}
		return slices.Concat(narrow, wide, []string{remedy})
	}
	heading := func(narrow, wide string) string {
		return strings.Join(line(strings.Fields(narrow), strings.Fields(wide), "REMEDY"), "\t")
	}
	var problems, nodes [][]string
	for _, p := range view.Problems {
		problems = append(problems, line(
			[]string{p.Namespace, p.Claim, cmp.Or(p.Pod, p.PodUID), p.Node, p.Zone, string(p.Status), string(p.Reason), p.causeCell(), age(p.Since)},
			[]string{p.Driver, p.Volume, p.PersistentVolume, strconv.Itoa(p.Attempts)}, p.Remedy))
	}
	c.Table(heading("NAMESPACE CLAIM POD NODE ZONE STATUS REASON CAUSE SINCE", "DRIVER VOLUME PERSISTENTVOLUME ATTEMPTS"), problems)
	for _, n := range view.Nodes {
		nodes = append(nodes, line([]string{n.Node, n.Zone, string(n.Status), n.Detail}, []string{n.Monitor}, n.Remedy))
	}
	c.Table(heading("NODE ZONE MONITOR DETAIL", "POD"), nodes)
	return nil
}

func (p Problem) causeCell() string {
	if p.Stalled {
		return string(p.Cause) + ",stalled"
	}
	return string(p.Cause)
}

func age(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return display.Brief(time.Since(since))
}

// headline never gives an all-clear for nodes that have not answered.
func (v View) headline() string {
	count := func(status Status, key func(Problem) [3]string) int {
		distinct := map[[3]string]bool{}
		for _, p := range v.Problems {
			if p.Status == status {
				distinct[key(p)] = true
			}
		}
		return len(distinct)
	}
	volume := func(p Problem) [3]string { return [3]string{p.Node, p.Driver, p.Volume} }
	pod := func(p Problem) [3]string { return [3]string{p.PodUID} }
	text := fmt.Sprintf("Nodes: %d of %d answered. Volumes: %d, unhealthy: %d, unknown: %d. Pods that need a restart: %d.",
		v.Totals.Answered, v.Totals.Nodes, v.Totals.Volumes, count(Unhealthy, volume), count(Unknown, volume), count(RestartNeeded, pod))
	if v.Namespace != "" {
		text += " Only the problems of namespace " + v.Namespace + " are counted."
	}
	if v.Totals.Answered < v.Totals.Nodes {
		text += " The other nodes' volumes are not known."
	}
	return text
}
