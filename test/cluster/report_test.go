//go:build cluster

package cluster

import (
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const condition = "csi-medic/VolumesHealthy"

func defaultInstallReports(l lab) {
	l.install()
	l.awaitCondition("gated", "Ready", "True")
	allowed, _ := l.node("kubectl", "auth", "can-i", "get", "secrets", "--as=system:serviceaccount:kube-system:csi-medic")
	assert.Equal(l, "no", allowed)
	mounts, calls := l.mounts(""), len(l.calls("plain", ""))

	l.ctl("plain", "kill", "gated")
	unhealthy := awaitEvent[event.VolumeUnhealthy](l, "gated")
	assert.Equal(l, []string{"default/gated"}, unhealthy.PodNames)
	assert.Equal(l, []string{"default/gated"}, unhealthy.Claims)
	assert.Equal(l, event.ReportOnly, awaitEvent[event.RepairSkipped](l, "gated").Cause)
	assert.Contains(l, l.monitorLog(), `"zone":"lab-a"`)
	assert.Empty(l, logged[event.WatchDegraded](l))
	l.awaitCondition("gated", condition, "False")
	l.awaitCondition("gated", "Ready", "False")
	for _, object := range []string{"pod", "pvc"} {
		l.awaitOutput("RepairSkipped", "describe", object, "gated")
		assert.Equal(l, 1, strings.Count(l.kubectl("describe", object, "gated"), "VolumeUnhealthy"), object)
	}
	assert.Equal(l, mounts, l.mounts(""))
	assert.Len(l, l.calls("plain", ""), calls)
	assert.NotContains(l, l.kubectl("get", "pod", "spare", "-o", "json"), condition, "a healthy pod with no gate is left alone")
}

func missingPermissionIsNamed(l lab) {
	l.install("heal={plain,full,proxied}")
	l.ctl("plain", "kill", "locked")
	failure := awaitEvent[event.RemountFailed](l, "locked").Error
	assert.Contains(l, failure, `get secrets in namespace "default"`)
	assert.Contains(l, failure, "secretNamespaces")

	l.installRepairing()
	l.awaitWritable("locked")
	l.awaitCondition("gated", "Ready", "True")
}

func sidecarMakesKubeletRaiseCondition(l lab) {
	l.installRepairing()
	l.inject("proxied", driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	l.ctl("proxied", "kill", "behind")
	assert.Equal(l, event.OtherHealer, awaitEvent[event.RepairSkipped](l, "behind").Cause)
	l.awaitOutput("VolumeConditionAbnormal", "get", "events", "--field-selector=involvedObject.name=behind,source=kubelet")
	const metric = `kubelet_volume_stats_health_status_abnormal{namespace="default",persistentvolumeclaim="behind"} `
	l.awaitOutput(metric+"1", "get", "--raw", "/api/v1/nodes/lab/proxy/metrics")

	l.clearFaults("proxied")
	l.awaitWritable("behind")
	l.awaitOutput(metric+"0", "get", "--raw", "/api/v1/nodes/lab/proxy/metrics")
}

func openFileKeepsPodUnready(l lab) {
	l.installRepairing("reopenGrace=1s", "pollInterval=2s")
	l.awaitCondition("gated", "Ready", "True")
	holder := l.must(l.shell("gated", "echo text >/data/held; /busybox sleep 600 </data/held >/dev/null 2>&1 & echo $!"))
	l.ctl("plain", "kill", "gated")
	assert.Empty(l, awaitEvent[event.VolumeRecovered](l, "gated").Pods)
	needed := awaitEvent[event.PodRestartNeeded](l, "gated")
	assert.Equal(l, event.OpenFiles, needed.Cause)
	assert.Contains(l, needed.Detail, "held")
	l.awaitOutput("PodRestartNeeded", "get", "pod", "gated", "-o", `jsonpath={.status.conditions[?(@.type=="`+condition+`")].reason}`)
	l.awaitCondition("gated", "Ready", "False")
	l.awaitOutput("OpenFiles", "describe", "pod", "gated")

	l.must(l.shell("gated", "kill "+holder))
	l.awaitOutput("PodRecovered", "describe", "pod", "gated")
	l.awaitCondition("gated", "Ready", "True")
}

func evictionRespectsBudget(l lab) {
	l.installRepairing("eviction.enabled=true", "stallAfter=1s")
	pod := l.kubectl("get", "pods", "-l", "app=budgeted", "-o", "name")
	l.inject("plain", driver.Fault{Kind: driver.Fail, Method: driver.Stage, VolumeID: "budgeted"})
	l.ctl("plain", "kill", "budgeted")
	awaitEvent(l, "budgeted", func(e event.RepairSkipped) bool { return strings.Contains(e.Detail, "disruption budget") })
	assert.Empty(l, l.kubectl("get", pod, "-o", "jsonpath={.metadata.deletionTimestamp}"))

	l.kubectl("delete", "pdb", "budgeted")
	assert.Equal(l, event.AttemptsFail, awaitEvent[event.PodEvicted](l, "budgeted").Cause)
	l.kubectl("wait", pod, "--for=delete", "--timeout=60s")
}
