//go:build cluster

package cluster

import (
	"flag"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The chart of the last release is stored, since a checkout may have no history. Its program is not.
var releasedImage = flag.String("released-image", "", "an archive of the last release's image, named csi-medic:released; by default today's stands in")

func upgradeFromReleaseDuringOutage(l lab) {
	if *releasedImage == "" {
		// containerd has added its default registry to the name.
		name := l.must(l.node("ctr", "-n", "k8s.io", "images", "list", "--quiet", `name~="library/csi-medic:dev$"`))
		l.must(l.node("ctr", "-n", "k8s.io", "images", "tag", "--force", name, strings.TrimSuffix(name, "dev")+"released"))
	} else {
		l.must(l.node("ctr", "-n", "k8s.io", "images", "import", *releasedImage))
	}
	l.uninstall()
	l.helm("install", "csi-medic", "testdata/released-chart",
		"--set=image.tag=released,heal={plain,full,proxied},secretNamespaces={default},pollInterval=1h")
	l.must(l.shell("locked", "echo before >/data/upgrade"))

	l.inject("plain", driver.Fault{Kind: driver.Fail, Method: driver.Stage, VolumeID: "locked"})
	l.ctl("plain", "kill", "locked")
	awaitEvent[event.RemountFailed](l, "locked")
	l.awaitCondition("locked", condition, "False")
	old := l.monitorPod()

	l.helm("upgrade", "csi-medic", chart, "--reuse-values", "--set=image.tag=dev")
	assert.NotEqual(l, old, l.monitorPod())
	l.kubectl("get", "validatingadmissionpolicybinding", "csi-medic", "csi-medic-eviction")
	awaitEvent[event.RemountFailed](l, "locked")
	checkPlaceholder(l, "locked")
	assert.Equal(l, "False", l.kubectl("get", "pod", "locked", "-o", `jsonpath={.status.conditions[?(@.type=="`+condition+`")].status}`))

	l.clearFaults("plain")
	l.awaitWritable("locked")
	assert.Equal(l, "before", l.must(l.shell("locked", "/busybox cat /data/upgrade")))
	l.awaitCondition("locked", condition, "True")
}
