//go:build cluster && kernels

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	emulatedWaitLimit = 90 * time.Second // by the guest's clock, which stands still while the emulator is held up
	cgroupRoot        = "/sys/fs/cgroup"
)

// TestSystemdNode runs in the guest, which becomes a node with systemd and cgroup v2. Under
// emulation each kubectl costs seconds, so the story is short, and it waits by reading files.
func TestSystemdNode(t *testing.T) {
	l := startSystemdNode(t)
	var reporting, repairing string
	l.step("ReportingMonitorSeesContainersAndDeaths", func(l lab) {
		l.ctl("plain", "fuse", "spare", `{"Hang":true}`)
		reporting = l.nextMonitor("install")
		// Its container is not privileged, so a cgroup namespace changes the names that it reads.
		l.slowly("a checkpoint of the nested mount", func() bool {
			return strings.Contains(readAll("/run/csi-medic/containers/*.json"), "/data/nested")
		})
		l.ctl("plain", "kill", "shapes")
		l.awaitUnhealthy("shapes", event.Disconnected)
		l.awaitUnhealthy("spare", event.Unresponsive)
	})
	l.step("ReportingMonitorIsReplacedWhileVolumeHangs", func(l lab) {
		repairing = l.nextMonitor("upgrade", "--set", "heal={plain}")
		l.checkProbesLeft(reporting, 1)
	})
	l.step("KilledDaemonIsRepairedInRunningPod", func(l lab) {
		l.awaitRepairs(1) // of the death that the first monitor reported
		l.ctl("plain", "kill", "shapes")
		assert.Equal(l, 1, l.awaitRepairs(2).Containers)
		assert.Equal(l, "plain\nplain\nsub\nnested", l.must(l.shell("shapes",
			"/busybox cat /data/file /readonly/file /sub/file /data/nested/file; ! echo no >/readonly/file")))
		assert.Regexp(l, `(?s)ok +privileges.*ok +host PIDs.*ok +mount propagation`, l.inMonitor("doctor"))
	})
	l.step("RepairingMonitorIsRemovedWhileVolumeHangs", func(l lab) {
		l.awaitUnhealthy("spare", event.Unresponsive)
		l.kubectl("-n", "kube-system", "delete", "daemonset", "csi-medic", "--wait=false")
		l.checkProbesLeft(repairing, 2)
	})
}

func startSystemdNode(t *testing.T) lab {
	if os.Getenv(sandbox.InPlaceEnv) != "1" {
		sandbox.Missing(t, "the guest of make test-kernels")
	}
	l := lab{T: t, ctx: t.Context(), dir: "/tmp/lab", monitorUID: new(string)}
	t.Cleanup(func() {
		if t.Failed() { // the logs end with the guest
			logs, _ := l.command("", "sh", "-c", "tail -n 25 "+l.dir+"/*.log | cut -c -400")
			t.Log(logs)
		}
	})
	output, err := exec.Command("./kube-lab", "up", l.dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Log("the node is ready")
	l.must(l.node("ctr", "-n", "k8s.io", "images", "import", "../../dist/csi-medic-image.tar"))
	root := t.TempDir()
	l.must(l.command("", "cp", "../../bin/testbed", sandbox.NeedProgram(t, "busybox"), root))
	l.must(l.command("", "./kube-lab", "image", l.dir, "testbed:dev", root, "/busybox sleep inf"))

	require.NoError(t, os.MkdirAll("/var/lib/kubelet/plugins/plain", 0o750))
	shapes, _, _ := strings.Cut(readAll("testdata/workloads.yaml"), "\n---\n")
	l.apply(render(l, "driver", driverSpec{Name: "plain"}),
		render(l, "claim", claimSpec{Name: "shapes", Driver: "plain"}), shapes,
		render(l, "claim", claimSpec{Name: "spare", Driver: "plain"}), render(l, "pod", podSpec{Name: "spare"}))
	l.slowly("the pods to start", func() bool { return len(glob("/var/log/pods/default_*/app/0.log")) == 2 })
	l.kubectl("wait", "pods", "--all", "--for=condition=ContainersReady", "--timeout=170s")
	l.must(l.shell("shapes", "echo plain >/data/file; echo sub >/sub/file; echo nested >/data/nested/file"))
	return l
}

func (l lab) slowly(what string, holds func() bool) {
	l.Helper()
	for deadline := time.Now().Add(emulatedWaitLimit); !holds(); time.Sleep(time.Second) {
		require.True(l, time.Now().Before(deadline), "waiting for %s", what)
	}
}

// nextMonitor installs or upgrades the chart, waits for the new monitor, and returns the cgroup of its pod.
func (l lab) nextMonitor(verb string, flags ...string) string {
	l.Helper()
	const logs = "/var/log/pods/kube-system_csi-medic-*"
	earlier := glob(logs)
	l.must(l.node(append([]string{"helm", verb, "csi-medic", "../../deploy/helm/csi-medic", "-n", "kube-system",
		"--disable-openapi-validation", "--set", "pollInterval=1h"}, flags...)...))
	l.slowly("a new monitor to start", func() bool {
		for _, dir := range glob(logs) {
			if !slices.Contains(earlier, dir) {
				*l.monitorUID = dir[strings.LastIndex(dir, "_")+1:]
				return len(logged[event.MonitorStarted](l)) > 0
			}
		}
		return false
	})
	slice := glob(cgroupRoot + "/kubepods.slice/*/*-pod" + strings.ReplaceAll(*l.monitorUID, "-", "_") + ".slice")
	require.Len(l, slice, 1, "the pod's cgroup, as the systemd driver names it")
	return slice[0]
}

func (l lab) awaitUnhealthy(handle string, reason event.Reason) {
	l.Helper()
	l.slowly(handle+" to be "+string(reason), func() bool {
		return slices.ContainsFunc(logged[event.VolumeUnhealthy](l), func(e event.VolumeUnhealthy) bool {
			return e.Subject().Handle == handle && e.Reason == reason
		})
	})
}

func (l lab) awaitRepairs(count int) event.VolumeRecovered {
	l.Helper()
	l.slowly("a repair", func() bool { return len(logged[event.VolumeRecovered](l)) >= count })
	return logged[event.VolumeRecovered](l)[count-1]
}

// checkProbesLeft waits for a pod's cgroup to go, and counts the threads that are still stuck outside any pod.
func (l lab) checkProbesLeft(podCgroup string, want int) {
	l.Helper()
	l.slowly("the old monitor's cgroup to go", func() bool { return len(glob(podCgroup)) == 0 })
	stuck := 0
	for thread := range strings.FieldsSeq(readAll(cgroupRoot + "/cgroup.threads")) {
		if strings.Contains(readAll("/proc/"+thread+"/stack"), "request_wait_answer") {
			stuck++
		}
	}
	assert.Equal(l, want, stuck, "probes in the root cgroup that wait for the hung daemon")
}

func glob(pattern string) []string {
	paths, _ := filepath.Glob(pattern)
	return paths
}

func readAll(pattern string) string {
	var all strings.Builder
	for _, path := range glob(pattern) {
		text, _ := os.ReadFile(path) // it may just have gone
		all.Write(text)
	}
	return all.String()
}
