package proc

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const uid = "b373ea3d-23f5-47fe-97fe-073817c685a0"

var underscored = strings.ReplaceAll(uid, "-", "_")

func TestPodIsFoundInEveryKindOfCgroup(t *testing.T) {
	for name, tc := range map[string]struct{ text, uid, container string }{
		"v1 cgroupfs":      {"9:name=systemd:/\n4:cpu,cpuacct:/kubepods/burstable/pod" + uid + "/abc\n0::/\n", uid, "abc"},
		"v2 cgroupfs":      {"0::/kubepods/pod" + uid + "/abc\n", uid, "abc"},
		"v2 systemd":       {"0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod" + underscored + ".slice/cri-containerd-abc.scope\n", uid, "cri-containerd-abc.scope"},
		"guaranteed CRI-O": {"0::/kubepods.slice/kubepods-pod" + underscored + ".slice/crio-abc.scope/container\n", uid, "crio-abc.scope/container"},
		"mixed drivers":    {"3:pids:/system.slice/containerd.service/kubepods-burstable-pod" + underscored + ".slice:cri-containerd:abc\n", uid, "cri-containerd/abc"},
		"cgroup namespace": {"0::/../../pod" + uid + "/abc\n", uid, "abc"},
		"node in a pod":    {"0::/kubepods/podouter/x/kubelet/kubepods/pod" + uid + "/abc\n", uid, "abc"},
		"the node's own":   {"0::/system.slice/podman.service\n1:cpu:/kubepods\n2:pids:/kubepods.slice/kubepods-burstable.slice\n", "", ""},
	} {
		pod, container := podOf(tc.text)
		assert.Equal(t, []string{tc.uid, tc.container}, []string{pod, container}, name)
	}
}

func TestForkedProcessHasNotExeced(t *testing.T) {
	shell := exec.Command("sh", "-c", "exec 3<&0; (read -r _ <&3) & echo $!; wait")
	input, err := shell.StdinPipe()
	require.NoError(t, err)
	output, err := shell.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, shell.Start())
	defer func() { _ = input.Close(); _ = shell.Wait() }()
	var forked int
	_, err = fmt.Fscan(output, &forked)
	require.NoError(t, err)

	assert.True(t, hasExeced(read(shell.Process.Pid, "stat")))
	require.NotEmpty(t, read(forked, "stat"))
	assert.False(t, hasExeced(read(forked, "stat")))
	assert.False(t, hasExeced("7 (a) S 1 1 1 0 -1 0) S 1 1 1 0 -1 64 0"), "a name cannot forge the flags")
}

func mapsWritable(maps string, devices []uint64) bool {
	return Question{Devices: devices}.concerns(mappedWritable(maps))
}

func TestOnlySharedWritableMappingsCount(t *testing.T) {
	for perms, want := range map[string]bool{"rw-s": true, "rw-p": false, "r--s": false} {
		line := "7f00-7f01 " + perms + " 00000000 00:12f 12    /data/a file\n"
		assert.Equal(t, want, mapsWritable(line, []uint64{unix.Mkdev(0, 0x12f)}), perms)
		assert.False(t, mapsWritable(line, []uint64{unix.Mkdev(0, 0x12)}))
	}
}

func TestCensusVisitsUntilSettledAndTellsOfEnds(t *testing.T) {
	child := exec.Command("sleep", "1h")
	require.NoError(t, child.Start())
	var census Census
	visits := 0
	sweep := func() []int {
		ended, err := census.Sweep(func(pid int) bool {
			if pid == child.Process.Pid {
				visits++
			}
			return visits >= 2
		})
		require.NoError(t, err)
		return ended
	}
	for range 4 {
		assert.NotContains(t, sweep(), child.Process.Pid)
	}
	assert.Equal(t, 2, visits)
	require.NoError(t, child.Process.Kill())
	_ = child.Wait()
	assert.Contains(t, sweep(), child.Process.Pid)
}

func TestProcessThatEndsDuringARecheckLeavesTheIndex(t *testing.T) {
	child := exec.Command("sleep", "1h")
	require.NoError(t, child.Start())
	var pods Pods
	_, err := pods.Refresh()
	require.NoError(t, err)
	assert.Contains(t, pods.processes, child.Process.Pid)
	require.NoError(t, child.Process.Kill())
	_ = child.Wait()
	for range recheckShares {
		pods.Recheck()
	}
	_, err = pods.Refresh()
	require.NoError(t, err)
	assert.NotContains(t, pods.processes, child.Process.Pid)
}

func TestFirstProcessOfAPodIsNotTakenForTheNodes(t *testing.T) {
	const hidden, far = "0::/../../abc/container\n", 20_000
	assert.True(t, startsPod("0::/kubepods/pod"+uid+"/abc\n", "", "sh\n"), "by its cgroup")
	assert.True(t, startsPod(hidden, strings.Repeat("A=b\x00", far)+"KUBERNETES_SERVICE_HOST=h\x00", "sh\n"), "by its environment")
	assert.True(t, startsPod(hidden, "PATH=/bin\x00", "pause\n"), "under shareProcessNamespace")
	assert.True(t, startsPod("0::/../abc.scope\n", "PATH=/bin\x00", "pod\n"), "with a sandbox of another name")
	assert.False(t, startsPod("0::/../../../init.scope\n", "NOT_KUBERNETES_SERVICE_HOST=h\x00", "systemd\n"))
}

func FuzzProcFiles(f *testing.F) {
	f.Add("0::/kubepods-pod" + underscored + ".slice/x\n")
	f.Add("1 (a b) S 0 1 1 0 -1 4194560 1")
	f.Add("7f00-7f01 rw-s 0 00:2f 12 /f\nflags:\t0100002\n")
	f.Fuzz(func(t *testing.T, text string) {
		pod, container := podOf(text)
		require.NotContains(t, pod, "/")
		require.True(t, pod != "" || container == "")
		device := []uint64{unix.Mkdev(0, 0x2f)}
		require.True(t, mapsWritable(text+"\n7f00-7f01 rw-s 0 00:2f 12 /f\n", device), "an odd line hides no other")
		require.True(t, strings.Contains(strings.ToLower(text), "2f") || !mapsWritable(text, device))
		_, _ = hasExeced(text), changesFiles(text)
		value := field(text, "flags")
		require.Contains(t, text, value)
	})
}
