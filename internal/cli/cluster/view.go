package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// View is what is wrong in a cluster. Its JSON form is that of "status --cluster -o json".
type View struct {
	Totals   Totals        `json:"totals"`
	Problems []Problem     `json:"problems"`
	Nodes    []NodeProblem `json:"nodes"`
	// Namespace is set if the problems of other namespaces are left out.
	Namespace string `json:"namespace,omitempty"`
}

// Totals say how much the view covers.
type Totals struct {
	Nodes    int `json:"nodes"`
	Answered int `json:"answered"`
	// Volumes counts a volume once for each node that has it.
	Volumes int `json:"volumes"`
	// NodesUnlisted is true if the user may not list nodes, so that those with no monitor are not known.
	NodesUnlisted bool `json:"nodesUnlisted,omitempty"`
}

// Status says how a volume fails a pod.
type Status string

// The statuses, worst first.
const (
	Unhealthy     Status = "Unhealthy"
	RestartNeeded Status = "RestartNeeded"
	Impaired      Status = "Impaired"
	Unknown       Status = "Unknown"
)

// Problem is one volume's trouble for one pod, or for none if no pod uses it.
type Problem struct {
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
	Pod       string `json:"pod,omitempty"`
	PodUID    string `json:"podUID,omitempty"`
	Node      string `json:"node"`
	Zone      string `json:"zone,omitempty"`

	Driver           string `json:"driver"`
	Volume           string `json:"volume"`
	PersistentVolume string `json:"persistentVolume,omitempty"`

	Status   Status       `json:"status"`
	Reason   event.Reason `json:"reason,omitempty"`
	Cause    event.Cause  `json:"cause,omitempty"`
	Since    time.Time    `json:"since,omitzero"`
	Attempts int          `json:"attempts,omitempty"`
	Stalled  bool         `json:"stalled,omitempty"`
	Remedy   string       `json:"remedy"`
}

// NodeStatus says what is wrong with a node's monitor.
type NodeStatus string

// Under the first four, the monitor's volumes are missing from the view.
const (
	Missing        NodeStatus = "Missing"
	NotRunning     NodeStatus = "NotRunning"
	Silent         NodeStatus = "Silent"
	Outdated       NodeStatus = "Outdated"
	Paused         NodeStatus = "Paused"
	Degraded       NodeStatus = "Degraded"
	ConfigRejected NodeStatus = "ConfigRejected"
	ProviderDown   NodeStatus = "ProviderDown"
	ProviderMoved  NodeStatus = "ProviderMoved"
)

// NodeProblem is one thing that is wrong with a node's monitor.
type NodeProblem struct {
	Node string `json:"node"`
	Zone string `json:"zone,omitempty"`
	// Monitor is its pod's "namespace/name".
	Monitor string     `json:"monitor,omitempty"`
	Status  NodeStatus `json:"status"`
	Detail  string     `json:"detail,omitempty"`
	Remedy  string     `json:"remedy"`
}

// problemsOf gives a pod two problems if it needs a restart and its volume is down as well.
func problemsOf(node, zone string, v summary.Volume) (problems []Problem) {
	pods := v.Pods
	if len(pods) == 0 {
		pods = []summary.Pod{{InOutage: v.Condition == summary.Unhealthy}}
	}
	for _, pod := range pods {
		base := Problem{
			Namespace: pod.Namespace, Claim: pod.Claim, Pod: pod.Name, PodUID: pod.UID, Node: node, Zone: zone,
			Driver: v.Driver, Volume: v.Handle, PersistentVolume: pod.PersistentVolume, Since: v.Since,
		}
		if p := base; pod.InOutage {
			p.Status, p.Reason, p.Cause, p.Attempts, p.Stalled = Unhealthy, v.Reason, v.Cause, v.Attempts, v.Stalled
			problems = append(problems, p)
		}
		switch p := base; {
		case pod.RestartNeeded:
			p.Status, p.Cause, p.Since = RestartNeeded, pod.Fault, pod.Since
			problems = append(problems, p)
		case pod.InOutage:
		case pod.Fault != "":
			p.Status, p.Cause, p.Since = Impaired, pod.Fault, pod.Since
			problems = append(problems, p)
		default:
			p.Status = Unknown
			problems = append(problems, p)
		}
	}
	for i, p := range problems {
		problems[i].Remedy = p.remedy()
	}
	return problems
}

// keepNamespace also keeps a pod whose namespace is not known, since it may be this one's.
func (v *View) keepNamespace(namespace string) {
	v.Namespace = namespace
	v.Problems = slices.DeleteFunc(v.Problems, func(p Problem) bool {
		return p.Namespace != namespace && (p.Namespace != "" || p.PodUID == "")
	})
}

func (v *View) sort() {
	slices.SortStableFunc(v.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Node, b.Node))
	})
	slices.SortStableFunc(v.Nodes, func(a, b NodeProblem) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Node, b.Node)) })
}
