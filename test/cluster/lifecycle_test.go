//go:build cluster

package cluster

import (
	"os"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func podDeletedInMidRepair(l lab, name string, fault driver.Kind) {
	l.installRepairing()
	uid := l.kubectl("get", "pod", name, "-o", "jsonpath={.metadata.uid}")
	staging := l.calls("plain", name)[0].Path
	l.holdRepair(name, fault)
	l.kubectl("delete", "pod", name, "--timeout=60s")
	l.clearFaults("plain")
	l.await("the pod's mounts and directory to go", func() bool {
		_, err := os.Lstat(l.onNode("/var/lib/kubelet/pods/" + uid))
		return os.IsNotExist(err) && len(l.mounts(uid)) == 0 && len(l.mounts(staging)) == 0
	})
	awaitEvent[event.VolumeRemoved](l, name)
}

func upgradeInMidRepair(l lab) {
	l.installRepairing()
	l.holdRepair("spare", driver.HoldBefore)
	l.install() // a successor that only reports shows what the old monitor left
	checkPlaceholder(l, "spare")
	l.clearFaults("plain")
	l.installRepairing()
	l.awaitWritable("spare")
}

func uninstallInMidRepair(l lab) {
	l.installRepairing()
	l.holdRepair("spare", driver.HoldBefore)
	l.uninstall()
	checkPlaceholder(l, "spare")
	l.kubectl("delete", "pod", "spare", "--timeout=60s")
}

func checkPlaceholder(l lab, handle string) {
	if lines := l.mounts("/pv-" + handle + "/mount"); assert.Len(l, lines, 1) {
		_, err := l.node("touch", strings.Fields(lines[0])[4]+"/stray")
		assert.ErrorContains(l, err, "not connected")
	}
}

func tenRestartsLeaveMountTable(l lab) {
	l.installRepairing()
	const csi = "kubernetes.io~csi"
	// The mounts of the monitor's own pod have new names each time, so those are counted.
	targets, staged, total := l.mounts(csi), l.mounts("globalmount"), len(l.mounts(""))
	for range 10 {
		l.restartMonitor()
	}
	l.await("the mount table to be as long as before", func() bool { return len(l.mounts("")) == total })
	assert.Equal(l, targets, l.mounts(csi))
	assert.Equal(l, staged, l.mounts("globalmount"))
}

func deletedWhileVolumeHangs(l lab) {
	l.ctl("plain", "fuse", "spare", `{"Hang":true}`)
	defer l.ctl("plain", "fuse", "spare", `{}`)
	hung := func(e event.VolumeUnhealthy) bool { return e.Reason == event.Unresponsive }
	l.restartMonitor() // whose first probe sticks
	first := awaitEvent(l, "spare", hung)
	l.awaitCondition("spare", condition, "False")

	l.restartMonitor()
	second := awaitEvent(l, "spare", hung, func(e event.VolumeUnhealthy) bool { return e.Outage != first.Outage })
	assert.Equal(l, first.Pods, second.Pods)

	l.ctl("plain", "fuse", "spare", `{}`)
	l.awaitCondition("spare", condition, "True")
}

// A monitor that is killed cannot see to its stuck probe.
func killedWhileVolumeHangs(l lab) {
	l.installRepairing()
	l.ctl("plain", "fuse", "spare", `{"Hang":true}`)
	defer l.ctl("plain", "fuse", "spare", `{}`)
	l.restartMonitor()
	first := awaitEvent[event.VolumeUnhealthy](l, "spare")

	_, id, _ := strings.Cut(l.kubectl("-n", "kube-system", "get", l.monitorPod(), "-o", "jsonpath={.status.containerStatuses[0].containerID}"), "://")
	l.must(l.node("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=KILL", id))
	awaitEvent(l, "spare", func(e event.VolumeUnhealthy) bool { return e.Outage != first.Outage })
	l.ctl("plain", "kill", "locked")
	l.awaitWritable("locked")
}
