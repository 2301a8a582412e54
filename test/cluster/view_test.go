//go:build cluster

package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const pluginDir = "../../bin/plugins"

// plugin has kubectl itself find the plugin.
func (l lab) plugin(args ...string) (string, error) {
	dir, err := filepath.Abs(pluginDir)
	require.NoError(l, err)
	return l.node(append([]string{"sh", "-c", `PATH=$0:$PATH exec kubectl csi-medic "$@" --kubeconfig="$KUBECONFIG"`, dir}, args...)...)
}

// installForOneView grants repairs and leaves them to be asked for, so that a fault stays in view.
func (l lab) installForOneView() {
	l.install("manualHeal=true", "secretNamespaces={default}", "nodeCondition.enabled=true", "nodeCondition.after=1s", "dashboard.enabled=true")
}

// grant gives the user "oncall" a role.
func (l lab) grant(namespace, name, rules string) {
	const kind = "apiVersion: rbac.authorization.k8s.io/v1\nkind: "
	metadata := "\nmetadata: {namespace: " + namespace + ", name: " + name + "}\n"
	l.apply(kind+"Role"+metadata+"rules: ["+rules+"]",
		kind+"RoleBinding"+metadata+"roleRef: {kind: Role, name: "+name+"}\nsubjects: [{kind: User, name: oncall}]")
}

func viewLeadsToRepairWithTheRightToExec(l lab) {
	l.installForOneView()
	// The chart does not select this node, and the drivers do not tolerate it.
	l.apply("apiVersion: v1\nkind: Node\nmetadata: {name: bare, labels: {topology.kubernetes.io/zone: lab-b}}\nspec: {taints: [{key: bare, effect: NoSchedule}]}")
	defer l.kubectl("delete", "node", "bare")
	l.ctl("plain", "kill", "spare")
	awaitEvent[event.RepairSkipped](l, "spare")
	view := l.must(l.plugin("status", "-o", "wide"))
	assert.Regexp(l, `\ndefault +spare +spare +lab +lab-a +Unhealthy +Disconnected +ReportOnly +\w+ +plain +spare +pv-spare .*heal -n default pvc/spare\n`, view)
	assert.Regexp(l, `\nbare +lab-b +Missing `, view)
	assert.Contains(l, l.must(l.plugin("status", "--monitor-namespace=default", "--monitor-selector=driver=proxied")), "Nodes: 1 of 2 answered. Volumes: 1,")

	port := "/api/v1/namespaces/kube-system/pods/" + strings.TrimPrefix(l.monitorPod(), "pod/") + ":9810/proxy"
	l.awaitOutput(`csi_medic_volume_info{driver="full",namespace="default",node="lab",persistentvolume="pv-fields",persistentvolumeclaim="fields",volume="fields"} 1`,
		"get", "--raw", port+"/metrics")
	_, err := l.node("kubectl", "create", "--raw", port+"/status", "-f", os.DevNull)
	assert.ErrorContains(l, err, "MethodNotAllowed")
	assert.Contains(l, l.kubectl("-n", "kube-system", "get", "configmaps", "-l", "grafana_dashboard=1", "-o", "name"), "csi-medic-grafana")

	// These are the rights in docs/cluster.md, a few at a time.
	l.grant("default", "names", `{apiGroups: [""], resources: [pods], verbs: [get, list]}, {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}`)
	l.grant("kube-system", "find", `{apiGroups: [""], resources: [pods], verbs: [list]}`)
	asOncall := func(want string, args ...string) {
		l.Helper()
		l.await(want+" from "+args[0], func() bool { // a role takes a moment to be in force
			out, err := l.plugin(append(args, "--as=oncall")...)
			return strings.Contains(out, want) || (err != nil && strings.Contains(err.Error(), want))
		})
	}
	asOncall("needs the permission to get pods/proxy", "status")
	l.grant("kube-system", "view", `{apiGroups: [""], resources: [pods/proxy], verbs: [get]}`)
	asOncall("ReportOnly", "status")
	for _, command := range []string{"heal", "pause", "resume"} {
		asOncall(`cannot create resource "pods/exec"`, command, "pvc/spare")
	}
	assert.NoFileExists(l, l.onNode("/run/csi-medic/paused"))
	assert.Empty(l, logged[event.VolumeRecovered](l))

	l.grant("kube-system", "act", `{apiGroups: [""], resources: [pods/exec], verbs: [create]}`)
	asOncall("Paused", "pause", "pod/spare")
	assert.Regexp(l, `\nlab +lab-a +Paused `, l.must(l.plugin("status")))
	l.must(l.plugin("resume", "lab"))
	assert.Contains(l, l.must(l.plugin("heal", "pvc/spare", "--as=oncall")), "works again")
	l.awaitWritable("spare")

	_, id, _ := strings.Cut(l.kubectl("-n", "kube-system", "get", l.monitorPod(), "-o", "jsonpath={.status.containerStatuses[0].containerID}"), "://")
	l.must(l.node("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=STOP", id))
	defer func() { l.must(l.node("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=CONT", id)) }()
	view, err = l.plugin("status", "--node-timeout=500ms")
	assert.ErrorContains(l, err, "no node has answered")
	assert.Regexp(l, `\nlab +lab-a +Silent +no answer in 500ms`, view)
}

func nodeConditionFollowsADriver(l lab) {
	const condition = `jsonpath={.status.conditions[?(@.type=="csi-medic/StorageUnavailable")]['status','reason','message']}`
	l.installForOneView()
	l.awaitOutput("False StorageAvailable", "get", "node", "lab", "-o", condition)
	var killed []string
	for _, call := range l.calls("full", "") {
		if call.Method == driver.Publish && !slices.Contains(killed, call.VolumeID) {
			killed = append(killed, call.VolumeID)
			l.ctl("full", "kill", call.VolumeID)
		}
	}
	l.awaitOutput("True DriverFailing no volume on this node works of driver full", "get", "node", "lab", "-o", condition)
	assert.Equal(l, len(killed), strings.Count(l.must(l.plugin("heal", "node/lab")), "works again"))
	l.awaitOutput("False StorageAvailable", "get", "node", "lab", "-o", condition)
	assert.Empty(l, logged[event.WatchDegraded](l))

	l.kubectl("patch", "node", "lab", "--subresource=status", "-p", `{"status":{"conditions":[{"type":"csi-medic/StorageUnavailable","$patch":"delete"}]}}`)
	assert.Empty(l, l.kubectl("get", "node", "lab", "-o", condition))
}

func doctorsValuesMakeRepairsWork(l lab) {
	// Another pod's port stands in for a failover server, to which the lab's node routes nothing from pods.
	server := l.kubectl("get", "pods", "-l", "driver=proxied", "-o", "jsonpath={.items[0].status.podIP}")
	rule := []string{"from", "10.97.0.0/16", "to", server, "prohibit"}
	l.must(l.node(append([]string{"ip", "rule", "add"}, rule...)...))
	defer func() { l.must(l.node(append([]string{"ip", "rule", "del"}, rule...)...)) }()
	l.helm("upgrade", "--install", "csi-medic", chart, "--reset-values", "--set=heal={plain}", "--set-json",
		`config.failover=[{"driver":"plain","volumes":"simple","alternatives":[{"address":"`+server+`:9811","volumeContext":{"server":"b"}}]}]`)

	report, err := l.plugin("doctor", "pvc/locked")
	require.Error(l, err)
	assert.Regexp(l, `FAIL +repair +plain: may not get the Secrets default/publish, default/stage\n`, report)
	assert.Regexp(l, `FAIL +repair +plain: the failover address \S+ answers the node, but not this pod`, report)
	assert.Regexp(l, `warn +repair +full: it is not in the monitor's --heal`, report)
	assert.Regexp(l, `ok +repair +proxied: the monitor in front of it`, report)
	if inMemory, _ := statefile.InMemory(l.onNode("/run")); !inMemory { // the lab's lies in the machine's /tmp
		assert.Contains(l, report, "the node's /dev/shm/csi-medic is on tmpfs")
	}

	values, _ := l.plugin("doctor", "node/lab", "-o", "values")
	require.Equal(l, "heal:\n- plain\nhostNetwork: true\nsecrets:\n- default/publish\n- default/stage", values)
	file := filepath.Join(l.TempDir(), "fix.yaml")
	require.NoError(l, os.WriteFile(file, []byte(values), 0o600))
	l.helm("upgrade", "csi-medic", chart, "--reuse-values", "-f", file)
	assert.Regexp(l, `ok +repair +plain: a repair would work.*:9811 answers`, l.must(l.plugin("doctor", "node/lab")))
	l.ctl("plain", "kill", "locked")
	awaitEvent[event.VolumeRecovered](l, "locked")
	l.awaitWritable("locked")
	assert.Regexp(l, `ok +repair +proxied: a repair would work.*recorded`,
		l.kubectl("exec", "daemonset/proxied", "-c", "csi-medic", "--", "csi-medic", "doctor"))
}
