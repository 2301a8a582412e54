package afterrepair

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// held returns a volume that was repaired at noon, and whose old mount the container "id" holds.
func held(handle string) volume.Volume {
	v := kubetest.Impaired("web", volume.PodFault{Cause: event.OpenFiles})
	v.ID.Handle, v.Mounts[0].Path = handle, "/"+handle
	v.Holders = []volume.Holder{{Target: "/" + handle, Container: "id", Replaced: noon}}
	return v
}

func asking(value string, volumes ...volume.Volume) situation {
	containers := []pods.Container{{Name: "app", ID: "id", StopSignal: corev1.SIGTERM, AlwaysRestarted: true}}
	return situation{
		pod:     &pods.Pod{UID: "web", Namespace: "shop", AfterRepair: pods.AfterRepair{Value: value, Containers: containers}},
		volumes: volumes, ledger: ledger{}, repairs: func(string) bool { return true },
	}
}

func (s situation) only(t *testing.T) plan {
	t.Helper()
	plans := s.decide()
	require.Len(t, plans, 1)
	return plans[0]
}

// carryOut records a plan as done at noon.
func (s situation) carryOut(p plan, reached phase) {
	s.ledger.set("web", p.container.Name, act{Phase: reached, Process: proc.Member{Container: p.container.ID}, Repairs: p.repairs, Began: noon, Ends: noon})
}

func TestOneSignalCoversAllVolumesThatAreRepairedByThen(t *testing.T) {
	s := asking("signal:HUP", held("a"), held("b"))
	s.carryOut(s.only(t), signaled)
	assert.Empty(t, s.decide())

	s.volumes = append(s.volumes, held("c"))
	late := s.only(t)
	assert.Equal(t, "c", late.subject.Handle)
	assert.Equal(t, noon.Add(signalInterval), late.notBefore)
	s.carryOut(late, signaled)
	assert.Empty(t, s.decide())
}

func TestRestartsAreLimitedForAContainerAndForTheNode(t *testing.T) {
	s := asking("restart", held("a"))
	s.ledger.set("another pod", "app", act{Phase: stopping, Began: noon})
	s.ledger.set("a third", "app", act{Phase: signaled, Began: noon.Add(time.Hour)})
	first := s.only(t)
	assert.Equal(t, noon.Add(nodeRestartInterval), first.notBefore)

	s.carryOut(first, stopped)
	s.pod.AfterRepair.Containers[0].ID, s.volumes[0].Holders[0].Container = "successor", "successor"
	assert.Equal(t, noon.Add(restartInterval), s.only(t).notBefore)
}

func TestContainerThatIsStoppingGetsNoSecondStopSignal(t *testing.T) {
	s := asking("restart", held("a"))
	s.carryOut(s.only(t), stopping)
	s.volumes[0].Holders[0].Replaced = noon.Add(time.Hour)
	assert.Empty(t, s.decide())
}

func TestRestartWaitsForThePodsOtherVolumesAndASignalDoesNot(t *testing.T) {
	dead, subPath := kubetest.Volume(event.Disconnected, "web"), kubetest.Volume("", "web")
	subPath.Binds = []volume.Bind{{Origin: volume.Origin{Target: subPath.Mounts[0].Path}, Health: volume.Health{Reason: event.StaleBind}}}
	for _, other := range []volume.Volume{dead, subPath} {
		assert.Contains(t, asking("restart", held("a"), other).only(t).refusal, "until volume pv works")
		assert.Empty(t, asking("signal:HUP", held("a"), other).only(t).refusal)
	}
	assert.Empty(t, asking("restart", held("a"), kubetest.Volume(event.Disconnected, "another pod")).only(t).refusal)
}

func TestNothingIsPlanned(t *testing.T) {
	for name, change := range map[string]func(*situation){
		"for a pod that is leaving":           func(s *situation) { s.pod.Leaving = true },
		"for a path that is being taken down": func(s *situation) { s.volumes[0].Mounts[0].Pod.State = volume.PodLeaving },
		"for another pod's container":         func(s *situation) { s.volumes[0].Mounts[0].Pod.UID = "another" },
		"for another cause":                   func(s *situation) { s.volumes[0].Mounts[0].Pod.Fault.Cause = event.PermissionsLost },
		"for a driver that is not ours":       func(s *situation) { s.repairs = func(string) bool { return false } },
		"for ignore":                          func(s *situation) { s.pod.AfterRepair.Value = "ignore" },
		"for a wrong value":                   func(s *situation) { s.pod.AfterRepair.Value = "reboot" },
	} {
		s := asking("restart", held("a"))
		change(&s)
		assert.Empty(t, s.decide(), name)
	}
}

func TestActIsUnfinishedFromWhenItIsOwedUntilItHasHadTimeToWork(t *testing.T) {
	s, later := asking("restart", held("a")), noon.Add(time.Hour)
	assert.True(t, s.unfinished(later, time.Minute))
	s.policy.Paused = true
	assert.False(t, s.unfinished(later, time.Minute), "one that is refused is not waited for")

	p := s.only(t)
	s.carryOut(p, stopping)
	assert.True(t, s.unfinished(later, time.Minute))
	s.carryOut(p, stopped)
	assert.True(t, s.unfinished(noon.Add(time.Second), time.Minute))
	assert.False(t, s.unfinished(later, time.Minute))
}
