package proc

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestContainerIsFoundUnderEachRuntime(t *testing.T) {
	id, other := strings.Repeat("0a", 32), strings.Repeat("1b", 32)
	const slice = "0::/kubepods.slice/kubepods-poda_b.slice"
	for cgroups, want := range map[string]string{
		"3:cpu:/kubepods/burstable/poda-b/" + id:                      id,
		"0::/kubepods/poda-b/crio-" + id:                              id,
		"0::/kubepods/poda-b/" + id + "/" + other:                     id,
		"0::/docker/" + other + "/kubepods/poda-b/" + id:              id,
		"0::/system.slice/kubepods-poda_b.slice:cri-containerd:" + id: id,
		slice + "/cri-containerd-" + id + ".scope":                    id,
		slice + "/crio-" + id + ".scope/container":                    id,
		slice + "/crio-conmon-" + id + ".scope":                       "",
		slice + "/" + id + "0":                                        "",
		slice:                                                         "",
	} {
		pod, container := containerIn(cgroups + "\n")
		assert.Equal(t, "a-b "+want, pod+" "+container, cgroups)
	}
}

func TestSignalReachesNoProcessButTheOneNamed(t *testing.T) {
	child := exec.Command("sleep", "3600")
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Process.Kill() })
	m := Member{PID: child.Process.Pid}
	m.Pod, m.Container = ContainerOf(m.PID)
	m.Started, _ = statField(read(m.PID, "stat"), 22)

	for _, earlier := range []Member{
		{m.Pod, m.Container, m.PID, m.Started - 1}, {"another", m.Container, m.PID, m.Started}, {m.Pod, "another", m.PID, m.Started},
	} {
		assert.ErrorIs(t, earlier.Signal(unix.SIGKILL), os.ErrProcessDone)
	}
	require.NoError(t, m.Signal(unix.SIGTERM))
	assert.EqualError(t, child.Wait(), "signal: terminated")
	assert.ErrorIs(t, m.Signal(0), os.ErrProcessDone)
}
