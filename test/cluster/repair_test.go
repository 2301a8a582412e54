//go:build cluster

package cluster

import (
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func killedDaemonIsRepaired(l lab) {
	l.installRepairing()
	l.must(l.shell("shapes", "echo plain >/data/file; echo sub >/sub/file; echo nested >/data/nested/file"))
	l.ctl("plain", "kill", "shapes")
	recovered := awaitEvent[event.VolumeRecovered](l, "shapes")
	l.Logf("repaired in %v", recovered.Downtime)
	assert.Equal(l, event.ActionRemount, recovered.Action)
	assert.Equal(l, 1, recovered.Containers)
	checkShapes(l)
	l.awaitOutput("VolumeRecovered", "describe", "pod", "shapes")
	l.awaitOutput("WritesMayBeLost", "describe", "pod", "shapes")
	l.Logf("memory of the monitor and its probe child:\n%s", l.must(l.node("sh", "-c", `for p in /proc/[0-9]*; do
		if grep -qsx NODE_NAME=lab -z $p/environ; then
			for pid in ${p#/proc/} $(cat $p/task/*/children); do grep -E '^(Rss|Pss):' /proc/$pid/smaps_rollup; done
		fi; done`)))
}

func checkShapes(l lab) {
	l.awaitWritable("shapes")
	assert.Equal(l, "plain\nplain\nsub\nnested", l.must(l.shell("shapes", "/busybox cat /data/file /readonly/file /sub/file /data/nested/file")))
	_, err := l.shell("shapes", "echo no >/readonly/file")
	assert.ErrorContains(l, err, "Read-only")
}

func deletedDriverPodIsRepaired(l lab) {
	l.installRepairing()
	l.must(l.shell("shapes", "echo plain >/data/file; echo sub >/sub/file; echo nested >/data/nested/file"))
	earlier := len(logged[event.VolumeRecovered](l))
	l.kubectl("delete", "pod", "-l", "driver=plain")
	awaitEvent(l, "shapes", func(e event.VolumeRecovered) bool {
		for _, old := range logged[event.VolumeRecovered](l)[:earlier] {
			if old.Outage == e.Outage {
				return false
			}
		}
		return true
	})
	checkShapes(l)
	registrations, err := l.control("plain").Registrations()
	require.NoError(l, err)
	assert.LessOrEqual(l, registrations.Accepted+registrations.Refused, 1, "only kubelet answers a registration")
	l.awaitWritable("spare")
}

func vanishedMountIsRepaired(l lab) {
	l.installRepairing()
	l.must(l.node("umount", strings.Fields(l.mounts("/pv-spare/mount")[0])[4]))
	assert.Equal(l, event.NotMounted, awaitEvent[event.VolumeRecovered](l, "spare").Reason)
	assert.Len(l, l.mounts("/pv-spare/mount"), 1)
}

// lastRequests returns the last request that a driver got for each path.
func lastRequests(l lab, calls []driver.Call) map[string]proto.Message {
	requests := map[string]proto.Message{}
	for _, call := range calls {
		var request proto.Message = &csi.NodePublishVolumeRequest{}
		if call.Method == driver.Stage {
			request = &csi.NodeStageVolumeRequest{}
		}
		require.NoError(l, call.Decode(request))
		requests[call.Path] = request
	}
	return requests
}

func rebuiltRequestsEqualKubelets(l lab) {
	l.installRepairing()
	var inline string
	for _, call := range l.calls("full", "") {
		if strings.HasPrefix(call.VolumeID, "csi-") {
			inline = call.VolumeID
		}
	}
	for handle, name := range map[string]string{"fields": "full", "generic": "full", inline: "full", "simple": "plain"} {
		kubelets := l.calls(name, handle)
		require.NotEmpty(l, kubelets)
		l.ctl(name, "kill", handle)
		awaitEvent[event.VolumeRecovered](l, handle)
		want, got := lastRequests(l, kubelets), lastRequests(l, l.calls(name, handle)[len(kubelets):])
		for path := range want {
			assert.True(l, proto.Equal(want[path], got[path]), "kubelet: %v\nmonitor: %v", want[path], got[path])
		}
	}
	assert.Equal(l, []string{"default/fields-generic"}, awaitEvent[event.VolumeUnhealthy](l, "generic").Claims)

	// The comparison means little unless kubelet filled each field in.
	calls := l.calls("full", "fields")
	var publish csi.NodePublishVolumeRequest
	require.NoError(l, calls[len(calls)-1].Decode(&publish))
	assert.True(l, publish.GetReadonly())
	assert.Equal(l, "2000", publish.GetVolumeCapability().GetMount().GetVolumeMountGroup())
	assert.Equal(l, []string{"noatime", "nosuid"}, publish.GetVolumeCapability().GetMount().GetMountFlags())
	assert.Equal(l, "fields", publish.GetVolumeContext()["csi.storage.k8s.io/pod.name"])
	assert.Contains(l, publish.GetPublishContext(), "via")
	assert.Len(l, publish.GetSecrets(), 2)

	l.kubectl("patch", "secret", "stage", "-p", `{"stringData":{"key":"stage-value-2"}}`)
	l.ctl("full", "kill", "fields")
	l.await("another repair", func() bool { return len(l.calls("full", "fields")) >= len(calls)+2 })
	var stage csi.NodeStageVolumeRequest
	require.NoError(l, l.calls("full", "fields")[len(calls)].Decode(&stage))
	assert.Equal(l, map[string]string{"key": "stage-value-2"}, stage.GetSecrets())
	assert.NotContains(l, l.monitorLog(), "-value-")
}
