package cluster

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// In a remedy, these stand for the commands that show the node's errors, examine the node, and repair the volume.
const (
	details = "{status}"
	doctor  = "{doctor}"
	heal    = "{heal}"
)

// These are the runbook's advice, in a line each.
var (
	byCause = map[event.Cause]string{
		"":                      "wait: the repair is about to start",
		event.ReportOnly:        "add the driver to heal, or: " + heal,
		event.Paused:            "resume the node, or set config.paused=false",
		event.NamespaceExcluded: "add the namespace to config.namespaces",
		event.OtherHealer:       "see the monitor that repairs it: " + details,
		event.BlockBacked:       "check the disk, then delete the pod",
		event.PodTerminating:    "wait: the pod is going away",
		event.NoRequest:         "delete the volume's pods on this node",
		event.StateUnusable:     "free or correct the state directory: " + doctor,
		event.LeftToDriver:      "wait for the driver, and check its log",
		event.HangGrace:         "wait: the hang may end by itself",
		event.DaemonHung:        "kill the FUSE daemon; unwritten data is lost",
		event.ServerDown:        "bring the server back, or add a failover rule",
		event.LocalTunnel:       "bring the server back, or add a failover rule with an address",
		event.PendingWrites:     "wait for the server, or see allowPendingWrites",
		event.ClientFenced:      "ask why CephFS evicted this node, then delete the pod",
		event.MountPending:      "check the driver's mount process; do not delete the pod yet",
		event.DriverAway:        "find out why the driver's pod on this node is down",
		event.KubeletCall:       "wait: the driver has not answered kubelet; check its log",
		event.Flapping:          "find out why the FUSE daemon keeps ending",
		event.Queued:            "wait: the repair is about to start",
		event.InProgress:        "wait: a repair is under way",
		event.AttemptsFail:      "fix the error shown by: " + details,
	}
	// byReason is for a volume that no remount would help.
	byReason = map[event.Reason]string{
		event.Slow:            "check the server's load and the network",
		event.ReadOnly:        "check the server or the disk",
		event.AccessDenied:    "check the credentials and the export",
		event.Deleted:         "restore the directory on the server, and only then delete the pod",
		event.ProbeFileFailed: "check the backend and its credentials",
		event.SubmountFailed:  "restart the program that serves the inner mount",
	}
	// beforeRestart is what deleting the pod alone would not put right.
	beforeRestart = map[event.Cause]string{
		event.OpenFiles:      "have it open its files again, or: ",
		event.SubPathRefused: "restore the subPath, then: ",
		event.TargetIsLink:   "check the driver's log, then: ",
	}
	byNodeStatus = map[NodeStatus]string{
		Missing:        "check the DaemonSet's nodeSelector and tolerations, and the node's free room",
		NotRunning:     "see the pod's events and its last log",
		Silent:         "check the node, the pod's log, and that the API server may reach the pod's port",
		Outdated:       "upgrade the chart; until then: " + details,
		Paused:         "when the emergency is over, resume the node or set config.paused=false",
		Degraded:       doctor,
		ConfigRejected: doctor,
		ProviderDown:   "restart the provider's pod on this node",
		ProviderMoved:  "a driver that was using the old socket is stuck; set providers.serveOldSockets=true in the chart",
	}
)

func (p Problem) remedy() string {
	const look = "see why: " + details
	var text string
	switch {
	case p.Status == Unknown:
		text = look
	case p.Status == Impaired && p.Cause == event.OpenFiles:
		text = "wait: the application may yet open its files again"
	case p.Status == Impaired:
		text = byCause[event.PodTerminating]
	case p.Status == RestartNeeded && p.Pod == "":
		text = beforeRestart[p.Cause] + "delete the pod"
	case p.Status == RestartNeeded:
		text = beforeRestart[p.Cause] + fmt.Sprintf("kubectl delete pod -n %s %s", p.Namespace, p.Pod)
	case byReason[p.Reason] != "" && p.Cause != event.ClientFenced && p.Cause != event.AttemptsFail:
		text = byReason[p.Reason] // whatever else holds a repair back, as in a monitor that only reports
	default:
		text = cmp.Or(byCause[p.Cause], look)
	}
	target := "node/" + p.Node
	if p.Claim != "" {
		target = fmt.Sprintf("-n %s pvc/%s", p.Namespace, p.Claim)
	} else if p.Pod != "" {
		target = fmt.Sprintf("-n %s pod/%s", p.Namespace, p.Pod)
	}
	return strings.Replace(onNode(text, p.Node), heal, "kubectl csi-medic heal "+target, 1)
}

func onNode(remedy, node string) string {
	remedy = strings.Replace(remedy, details, "kubectl csi-medic status node/"+node, 1)
	return strings.Replace(remedy, doctor, "kubectl csi-medic doctor node/"+node, 1)
}
