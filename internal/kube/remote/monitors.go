package remote

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// DefaultSelector matches the chart's pods.
	DefaultSelector = "app.kubernetes.io/name=csi-medic"
	// container is the monitor's name in the chart and in the sidecar patches.
	container = "csi-medic"
)

// Where says which pods are monitors.
type Where struct {
	// Namespace is empty for kube-system or, if that has none, the one namespace that has any.
	Namespace, Selector string
}

// Monitor is a pod that holds a monitor.
type Monitor struct {
	Namespace, Pod, Node string
	// Down says why its container does not run. It is empty if that runs.
	Down string
	// Port and StateDir are from its arguments, and empty if those have none.
	Port, StateDir string
	// Sidecar is true for a monitor in front of a driver.
	Sidecar bool
	leaving bool
}

func (m Monitor) String() string { return m.Namespace + "/" + m.Pod }

// Monitors returns the monitors of each node, the DaemonSet's first. Having none at all is an error.
func (c *Client) Monitors(ctx context.Context) (map[string][]Monitor, error) {
	pods, err := c.monitorPods(ctx)
	if err != nil {
		return nil, err
	}
	var all []Monitor
	for _, pod := range pods {
		if m, ok := monitorIn(pod); ok {
			all = append(all, m)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("no node has a pod with the labels %s and a container %q in namespace %s; see --monitor-namespace and --monitor-selector",
			c.where.Selector, container, cmp.Or(c.where.Namespace, metav1.NamespaceSystem+" or in another that you may list"))
	}
	byNode := map[string][]Monitor{}
	for _, m := range slices.Concat(only(all, false), only(all, true)) {
		byNode[m.Node] = append(byNode[m.Node], m)
	}
	for node, monitors := range byNode {
		if slices.ContainsFunc(monitors, func(m Monitor) bool { return !m.leaving }) {
			byNode[node] = slices.DeleteFunc(monitors, func(m Monitor) bool { return m.leaving })
		}
	}
	return byNode, nil
}

func only(monitors []Monitor, sidecars bool) []Monitor {
	return slices.DeleteFunc(slices.Clone(monitors), func(m Monitor) bool { return m.Sidecar != sidecars })
}

// monitorPods never mixes namespaces: anyone can put the monitors' labels on a pod of their own.
func (c *Client) monitorPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := c.listPods(ctx, cmp.Or(c.where.Namespace, metav1.NamespaceSystem), "", c.where.Selector)
	if err == nil && len(pods) == 0 && c.where.Namespace == "" {
		if pods, err = c.listPods(ctx, "", "", c.where.Selector); apierrors.IsForbidden(err) {
			return nil, nil
		}
	}
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("finding the monitors, whose namespace --monitor-namespace gives: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("finding the monitors: %w", err)
	}
	if i := slices.IndexFunc(pods, func(p corev1.Pod) bool { return p.Namespace != pods[0].Namespace }); i >= 0 {
		return nil, fmt.Errorf("pods in both %s and %s have the monitors' labels; choose with --monitor-namespace", pods[0].Namespace, pods[i].Namespace)
	}
	return pods, nil
}

func monitorIn(pod corev1.Pod) (m Monitor, ok bool) {
	containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == container })
	if i < 0 || pod.Spec.NodeName == "" {
		return m, false
	}
	args := slices.Concat(containers[i].Command, containers[i].Args)
	_, port, _ := net.SplitHostPort(flagIn(args, "--http-endpoint"))
	return Monitor{
		Namespace: pod.Namespace, Pod: pod.Name, Node: pod.Spec.NodeName, Down: whyDown(pod.Status),
		Port: port, StateDir: flagIn(args, "--state-dir"), Sidecar: flagIn(args, "--csi-address") != "",
		leaving: pod.DeletionTimestamp != nil || Finished(pod),
	}, true
}

// flagIn returns a flag's last value.
func flagIn(args []string, flag string) (value string) {
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, flag+"="); ok {
			value = rest
		} else if arg == flag && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

func whyDown(pod corev1.PodStatus) string {
	var reason string
	for _, status := range slices.Concat(pod.ContainerStatuses, pod.InitContainerStatuses) {
		switch state := status.State; {
		case status.Name != container:
		case state.Running != nil:
			return ""
		case state.Waiting != nil:
			reason = state.Waiting.Reason
		case state.Terminated != nil:
			reason = state.Terminated.Reason
		}
	}
	return cmp.Or(pod.Reason, reason, string(pod.Phase), string(corev1.PodPending))
}
