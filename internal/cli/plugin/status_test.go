package plugin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-medic/csi-medic/internal/cli/cluster"
	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/test/simulated"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// patient keeps a busy machine from making a node silent.
const patient = "--node-timeout=1m"

func execute(ctx context.Context, api *simulated.Cluster, out, errOut io.Writer, args ...string) error {
	root := Command("test")
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetArgs(append(args, "--kubeconfig="+api.Kubeconfig))
	root.SetOut(out)
	root.SetErr(errOut)
	return root.ExecuteContext(ctx)
}

// kubectl returns standard output and standard error as one, with a table's cells parted by "|".
func kubectl(t *testing.T, api *simulated.Cluster, args ...string) (string, error) {
	var out strings.Builder
	err := execute(t.Context(), api, &out, &out, args...)
	return regexp.MustCompile(`   +`).ReplaceAllString(out.String(), "|"), err
}

func viewOf(t *testing.T, api *simulated.Cluster, args ...string) (view cluster.View) {
	t.Helper()
	var out strings.Builder
	require.NoError(t, execute(t.Context(), api, &out, io.Discard, append([]string{"status", "-o", "json", patient}, args...)...))
	require.NoError(t, json.Unmarshal([]byte(out.String()), &view))
	return view
}

func troubledCluster(o *simulated.Objects) {
	held, odd, deleted := simulated.Dead("db", "db-0", ""), simulated.Dead("odd", "job\x1b[2J", ""), simulated.Dead("gone", "cron", event.ReportOnly)
	held.Condition, held.Pods[0] = summary.Impaired, summary.Pod{User: held.Pods[0].User, Fault: event.OpenFiles, Since: held.Since, RestartNeeded: true}
	odd.Condition, odd.Pods[0].InOutage, odd.Pods[0].Namespace = summary.Unknown, false, "batch"
	deleted.Reason = event.Deleted
	o.AddNode("a1", "a", simulated.Answering(simulated.Dead("data", "web", event.ReportOnly), held, deleted))
	o.AddNode("a2", "a", simulated.Saying(summary.Node{Version: "v1", Volumes: 1, Paused: true, Troubled: []summary.Volume{odd}}))
	o.AddNode("b1", "b", nil)
	o.AddNode("b2", "b", http.NotFoundHandler())
	o.AddNode("b3", "b", simulated.Saying(summary.Node{}))
	o.AddNode("b4", "b", simulated.Answering())
	o.Pods[len(o.Pods)-1].Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	o.Nodes["windows"] = map[string]string{corev1.LabelOSStable: "windows"}
}

func TestViewNamesEachProblemWithItsCauseAndRemedy(t *testing.T) {
	api := simulated.Start(t, troubledCluster)
	out, err := kubectl(t, api, "status", patient)
	require.NoError(t, err)
	assert.Equal(t, `Nodes: 2 of 6 answered. Volumes: 21, unhealthy: 2, unknown: 1. Pods that need a restart: 1. The other nodes' volumes are not known.

NAMESPACE|CLAIM|POD|NODE|ZONE|STATUS|REASON|CAUSE|SINCE|REMEDY
batch|odd|job\x1b[2J|a2|a|Unknown|-|-|5h|see why: kubectl csi-medic status node/a2
shop|data|web|a1|a|Unhealthy|Disconnected|ReportOnly|5h|add the driver to heal, or: kubectl csi-medic heal -n shop pvc/data
shop|db|db-0|a1|a|RestartNeeded|-|OpenFiles|5h|have it open its files again, or: kubectl delete pod -n shop db-0
shop|gone|cron|a1|a|Unhealthy|Deleted|ReportOnly|5h|restore the directory on the server, and only then delete the pod

NODE|ZONE|MONITOR|DETAIL|REMEDY
a2|a|Paused|nothing is repaired|when the emergency is over, resume the node or set config.paused=false
b1|b|Missing|no monitor's pod is on this node|check the DaemonSet's nodeSelector and tolerations, and the node's free room
b2|b|Outdated|it serves no /status|upgrade the chart; until then: kubectl csi-medic status node/b2
b3|b|Silent|what answers at port 9810 is not a monitor|check the node, the pod's log, and that the API server may reach the pod's port
b4|b|NotRunning|CrashLoopBackOff|see the pod's events and its last log
`, out)

	out, err = kubectl(t, api, "status", patient, "-o", "wide")
	require.NoError(t, err)
	assert.Contains(t, out, "|ReportOnly|5h|s3|h-data|pv-data|0|add the driver")
	assert.Contains(t, out, "|CrashLoopBackOff|kube-system/medic-b4|")

	out, err = kubectl(t, api, "status", patient, "-n", "misspelt")
	require.NoError(t, err)
	assert.Contains(t, out, "unhealthy: 0, unknown: 0. Pods that need a restart: 0. Only the problems of namespace misspelt are counted.")

	assert.Len(t, viewOf(t, api, "-n", "batch").Problems, 1)
	assert.Len(t, viewOf(t, api, "-n", "batch", "-A").Problems, 4)
	assert.Equal(t, cluster.Totals{Nodes: 2, Answered: 2, Volumes: 21}, viewOf(t, api, "-l", corev1.LabelTopologyZone+"=a").Totals)
}

// The nodes of one zone answer only once every node has been asked, so the view is whole only if none waits for another.
func TestThousandNodesAreAskedSideBySide(t *testing.T) {
	const nodes = 1000
	var asked atomic.Int32
	everyone := make(chan struct{})
	api := simulated.Start(t, func(o *simulated.Objects) {
		for i := range nodes {
			monitor := simulated.Answering(simulated.Dead("data", fmt.Sprintf("web-%04d", i), event.AttemptsFail))
			o.AddNode(simulated.NodeName(i), fmt.Sprint("zone-", i%3), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if asked.Add(1) == nodes {
					close(everyone)
				}
				if i%3 == 0 {
					select {
					case <-everyone:
					case <-r.Context().Done():
					}
				}
				monitor.ServeHTTP(w, r)
			}))
		}
	})
	view := viewOf(t, api)
	assert.Equal(t, cluster.Totals{Nodes: nodes, Answered: nodes, Volumes: 20 * nodes}, view.Totals)
	require.Len(t, view.Problems, nodes)
	for i, p := range view.Problems {
		require.Equal(t, []string{fmt.Sprintf("web-%04d", i), simulated.NodeName(i), fmt.Sprint("zone-", i%3)}, []string{p.Pod, p.Node, p.Zone})
	}
}

func TestSilentNodeIsNamedAtItsDeadlineAndIsNoAllClear(t *testing.T) {
	api := simulated.Start(t, func(o *simulated.Objects) { o.AddNode("lost", "a", simulated.Silent()) })
	out, err := kubectl(t, api, "status", "--node-timeout=50ms")
	assert.EqualError(t, err, "no node has answered")
	assert.Contains(t, out, "lost|a|Silent|no answer in 50ms|")

	api.Change(func(o *simulated.Objects) {
		o.Ports["medic-lost"] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 5<<20)) })
	})
	out, _ = kubectl(t, api, "status", patient)
	assert.Contains(t, out, "Silent|its answer is over 4 MiB|")
}

func TestMissingRightIsNamedAndNotTakenForSilence(t *testing.T) {
	api := simulated.Start(t, troubledCluster)
	for resource, want := range map[string]string{"pods/proxy": "permission to get pods/proxy", "pods": "--monitor-namespace"} {
		api.Change(func(o *simulated.Objects) { o.Forbidden = []string{resource} })
		out, err := kubectl(t, api, "status", patient)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, out)
	}
	api.Change(func(o *simulated.Objects) { o.Forbidden = []string{"nodes"} })
	out, err := kubectl(t, api, "status", patient)
	require.NoError(t, err)
	assert.Contains(t, out, "you may not list nodes")
	assert.Contains(t, out, "shop|data|web|a1|")
}

func TestOnlyOneNamespacesPodsAreTakenForMonitors(t *testing.T) {
	api := simulated.Start(t, func(o *simulated.Objects) {
		o.AddNode("n", "a", simulated.Answering())
		lookalike, leaving := simulated.Monitor("lookalike", "n"), simulated.Monitor("leaving", "n")
		lookalike.Namespace, leaving.DeletionTimestamp = "tenant", new(metav1.Now())
		o.Pods = append(o.Pods, lookalike, leaving)
	})
	assert.Empty(t, viewOf(t, api).Nodes)

	api.Change(func(o *simulated.Objects) { o.Pods = o.Pods[:2]; o.Pods[0].Namespace = "storage" })
	_, err := kubectl(t, api, "status")
	assert.ErrorContains(t, err, "both storage and tenant")
	assert.Empty(t, viewOf(t, api, "--monitor-namespace=storage").Nodes)

	api.Change(func(o *simulated.Objects) { o.Pods = o.Pods[:1] })
	assert.Empty(t, viewOf(t, api).Nodes)
	_, err = kubectl(t, api, "status", "--monitor-selector=app=other")
	assert.ErrorContains(t, err, "no node has a pod with the labels app=other")
}

func TestSidecarsPodsAreNamedFromTheAPIServer(t *testing.T) {
	api := simulated.Start(t, func(o *simulated.Objects) {
		dead := simulated.Dead("data", "web", event.AttemptsFail)
		dead.Pods[0].User = summary.User{UID: "uid-web", PersistentVolume: "pv-data"}
		sidecar := simulated.Monitor("driver", "n", "--csi-address", "/csi/driver.sock")
		sidecar.Spec.InitContainers, sidecar.Spec.Containers = sidecar.Spec.Containers, nil
		sidecar.Status.InitContainerStatuses, sidecar.Status.ContainerStatuses = sidecar.Status.ContainerStatuses, nil
		o.AddNode("n", "a", nil)
		o.Pods, o.Ports["driver"] = []corev1.Pod{sidecar, simulated.Pod("shop", "web", "n", "logs", "data")}, simulated.Answering(dead)
		o.Claims = map[string]string{"shop/logs": "pv-logs", "shop/data": "pv-data"}
	})
	out, err := kubectl(t, api, "status", patient)
	require.NoError(t, err)
	assert.Contains(t, out, "\nshop|data|web|n|a|Unhealthy|")
}

func TestSidecarDoesNotStandInForTheDaemonSet(t *testing.T) {
	api := simulated.Start(t, func(o *simulated.Objects) {
		o.AddNode("n", "a", nil)
		o.Pods, o.Ports["driver"] = append(o.Pods, simulated.Monitor("driver", "n", "--csi-address=/csi/driver.sock")), simulated.Answering()
	})
	assert.Empty(t, viewOf(t, api).Nodes)

	api.Change(func(o *simulated.Objects) { o.AddNode("whole", "a", simulated.Answering()) })
	view := viewOf(t, api)
	assert.Equal(t, 1, view.Totals.Answered)
	require.Len(t, view.Nodes, 1)
	assert.Equal(t, []string{"n", string(cluster.Missing)}, []string{view.Nodes[0].Node, string(view.Nodes[0].Status)})
}

func TestWatchShowsOnlyChangesAndOutlastsAFailure(t *testing.T) {
	var rounds atomic.Int32
	dead := simulated.Dead("data", "web", event.AttemptsFail)
	api := simulated.Start(t, func(o *simulated.Objects) {
		o.AddNode("n", "a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			retried := dead
			if retried.Attempts = int(rounds.Add(1)); retried.Attempts < 5 {
				simulated.Answering(retried).ServeHTTP(w, r)
			} else {
				simulated.Answering().ServeHTTP(w, r)
			}
		}))
	})
	ctx, stop := context.WithCancel(t.Context())
	output, input := io.Pipe()
	var watching sync.WaitGroup
	watching.Go(func() {
		assert.NoError(t, execute(ctx, api, input, input, "status", "--watch", "--watch-interval=1ms", patient))
		_ = input.Close()
	})
	defer func() { stop(); _ = output.Close(); watching.Wait() }()
	lines := bufio.NewScanner(output)
	next := func(prefix string) string {
		for lines.Scan() && !strings.HasPrefix(lines.Text(), prefix) {
			continue
		}
		return lines.Text()
	}
	assert.Contains(t, next("Nodes:"), "unhealthy: 1")
	assert.Contains(t, next("Nodes:"), "unhealthy: 0")
	api.Change(func(o *simulated.Objects) { o.Forbidden = []string{"pods"} })
	assert.Contains(t, next("csi-medic:"), "out of date")
	api.Change(func(o *simulated.Objects) { o.Forbidden = nil })
	assert.Contains(t, next("Nodes:"), "unhealthy: 0")
}

// Building it for macOS would cost a minute. What does not build there all stands on these two packages.
func TestPluginImportsNothingThatNeedsLinux(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "../../../cmd/kubectl-csi_medic")
	list.Env = append(os.Environ(), "GOOS=darwin", "CGO_ENABLED=0")
	packages, err := list.Output()
	require.NoError(t, err)
	assert.Contains(t, string(packages), "/internal/kube/remote\n")
	assert.NotRegexp(t, `/internal/sys/(mount|proc)\n`, string(packages))
}
