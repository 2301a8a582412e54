package monitor

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-medic/csi-medic/internal/kube/kubetest"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// annotatedBed has a pod with the annotation. Its container "app" holds a file, and "other" does not.
type annotatedBed struct {
	monitorBed
	t       *testing.T
	driver  *node.Driver
	running *node.Pod
	other   *node.Container
	spec    corev1.Pod
}

func newAnnotatedBed(t *testing.T, value string, cgroups node.CgroupDriver, changes ...func(*annotatedBed)) *annotatedBed {
	t.Parallel()
	sandbox.NeedFUSE(t)
	b := &annotatedBed{t: t, spec: kubetest.Pod("web", "data")}
	b.node = node.New(t)
	b.driver = b.node.StartDriver(driver.Config{Registration: b.node.RegistrationSocket()})
	b.volume = b.driver.NewVolume(node.VolumeSpec{})
	b.volume.Seed("file", "text")
	b.running = b.node.NewPod(b.volume)
	b.running.Cgroups = cgroups
	b.spec.UID, b.spec.Annotations = types.UID(b.running.UID), map[string]string{pods.AfterRepairAnnotation: value}
	b.spec.Spec.RestartPolicy, b.spec.Spec.TerminationGracePeriodSeconds = corev1.RestartPolicyAlways, new(int64(3600))
	b.other, b.container = b.run("other"), b.run("app")
	require.NoError(t, b.container.Open("/data/file"))
	for _, change := range changes {
		change(b)
	}

	b.Server = kubetest.NewServer(t, b.spec)
	b.Put("/api/v1/nodes/node", &corev1.Node{})
	b.Put("/apis/storage.k8s.io/v1/csidrivers/"+driver.DefaultName, &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}})
	pv := &corev1.PersistentVolume{}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "claim-uid"}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver.DefaultName, VolumeHandle: b.volume.Handle}
	b.Put("/api/v1/persistentvolumes/"+b.volume.Name, pv)
	return b
}

// run starts a container that notes SIGUSR1, and lists it in the pod.
func (b *annotatedBed) run(name string) *node.Container {
	c := b.trapping(b.running.Start(node.Mount{Volume: b.volume, Path: "/data"}), syscall.SIGUSR1)
	b.spec.Spec.Containers = append(b.spec.Spec.Containers, corev1.Container{Name: name})
	b.spec.Status.ContainerStatuses = append(b.spec.Status.ContainerStatuses, corev1.ContainerStatus{
		Name: name, ContainerID: "containerd://" + c.ID(), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	})
	return c
}

// annotate changes the running pod's annotation.
func (b *annotatedBed) annotate(value string) {
	changed := b.spec.DeepCopy()
	changed.Annotations[pods.AfterRepairAnnotation] = value
	b.Changes <- changed
}

func (b *annotatedBed) trapping(c *node.Container, signal syscall.Signal) *node.Container {
	require.NoError(b.t, c.Trap(signal))
	return c
}

func (b *annotatedBed) trapped(c *node.Container) []syscall.Signal {
	signals, err := c.Trapped()
	require.NoError(b.t, err)
	return signals
}

func (b *annotatedBed) awaitTrapped(want ...syscall.Signal) {
	b.t.Helper()
	node.Eventually(b.t, "the application to be signaled", func() bool { return len(b.trapped(b.container)) >= len(want) })
	assert.Equal(b.t, want, b.trapped(b.container))
}

// repair starts a monitor, and has it repair the volume.
func (b *annotatedBed) repair(flags ...string) *node.Monitor {
	m := b.start(b.t, flags...)
	b.volume.KillDaemon()
	node.AwaitCount[event.VolumeRecovered](m, 1)
	return m
}

// awaitChecks waits until the monitor has had many occasions to act.
func (b *annotatedBed) awaitChecks() {
	want := b.volume.Stats().Ops[filesystem.Statfs] + 30
	node.Eventually(b.t, "the volume to be checked", func() bool { return b.volume.Stats().Ops[filesystem.Statfs] >= want })
}

func (b *annotatedBed) command(args ...string) string {
	output, err := b.node.Command(args[0], args[1:]...).CombinedOutput()
	require.NoError(b.t, err, "%s", output)
	return string(output)
}

func awaitRefusal(m *node.Monitor) string {
	return node.AwaitCount[event.RepairSkipped](m, 1, node.Where(func(e event.RepairSkipped) bool { return e.Cause == event.AfterRepairRefused }))[0].Detail
}

func TestSignalGoesOnlyToTheFirstProcessOfTheContainerThatHolds(t *testing.T) {
	for name, cgroups := range map[string]node.CgroupDriver{"cgroupfs": node.Cgroupfs, "systemd": node.Systemd} {
		t.Run(name, func(t *testing.T) {
			b := newAnnotatedBed(t, "signal:USR1", cgroups)
			require.NoError(t, b.container.Close("/data/file"))
			worker := b.trapping(b.container.Exec(), syscall.SIGUSR1)
			require.NoError(t, worker.Open("/data/file"))
			unlisted := b.trapping(b.running.Start(), syscall.SIGUSR1) // as the sandbox is

			m := b.repair("--reopen-grace=1h")
			signaled := node.AwaitCount[event.ContainerSignaled](m, 1)[0]
			assert.Equal(t, "app SIGUSR1", signaled.Container+" "+signaled.Signal)
			assert.Equal(t, []string{"shop/web"}, signaled.PodNames)
			assert.Equal(t, node.All[event.VolumeUnhealthy](m)[0].Outage, signaled.Outage)
			b.awaitTrapped(syscall.SIGUSR1)
			require.NoError(t, b.container.Write("/data/again", "x"))

			require.ErrorIs(t, worker.Close("/data/file"), syscall.ENOTCONN)
			node.AwaitCount[event.PodRecovered](m, 1)
			for _, c := range []*node.Container{worker, b.other, unlisted} {
				assert.Empty(t, b.trapped(c))
			}
			kubetest.Eventually(t, func() bool { return slices.Contains(b.posted(t, "Pod"), "ContainerSignaled") })
		})
	}
}

func TestSignalComesOnceForEachRepairAndNotAgainFromALaterMonitor(t *testing.T) {
	b := newAnnotatedBed(t, "signal:SIGUSR1", node.Cgroupfs)
	first := b.repair()
	b.awaitTrapped(syscall.SIGUSR1)
	first.Stop()
	m := b.start(t, "--reopen-grace=6s") // longer than the least time between two signals
	node.AwaitCount[event.PodRestartNeeded](m, 1)
	assert.Empty(t, node.All[event.ContainerSignaled](m))

	b.volume.KillDaemon() // The application still holds the first mount, and not the second.
	b.awaitTrapped(syscall.SIGUSR1, syscall.SIGUSR1)
}

func TestNoSignalComesWhileTheNewMountIsDeadToo(t *testing.T) {
	b := newAnnotatedBed(t, "", node.Cgroupfs)
	m := b.repair()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Method: driver.Stage})
	b.volume.KillDaemon()
	node.Await[event.RemountFailed](m)
	b.annotate("signal:USR1")
	node.AwaitCount[event.RemountFailed](m, len(node.All[event.RemountFailed](m))+3)
	assert.Empty(t, node.All[event.ContainerSignaled](m))
	b.driver.Clear()
	b.awaitTrapped(syscall.SIGUSR1)
	require.NoError(t, b.container.Write("/data/again", "x"))
}

func TestProcessOutsideThePodsListedContainersIsNotSignaled(t *testing.T) {
	b := newAnnotatedBed(t, "signal:USR1", node.Cgroupfs, func(b *annotatedBed) {
		b.spec.Status.EphemeralContainerStatuses, b.spec.Status.ContainerStatuses = b.spec.Status.ContainerStatuses[1:], b.spec.Status.ContainerStatuses[:1]
	})
	assert.Contains(t, awaitRefusal(b.repair()), "outside the containers")
	assert.Empty(t, b.trapped(b.container))
	assert.Empty(t, b.trapped(b.other))
}

func TestRestartEndsOnlyTheContainerThatHolds(t *testing.T) {
	b := newAnnotatedBed(t, "restart", node.Cgroupfs)
	m := b.repair("--reopen-grace=1h")
	stopping := node.AwaitCount[event.ContainerStopping](m, 1)[0]
	assert.Equal(t, "app SIGTERM 1h0m0s", stopping.Container+" "+stopping.Signal+" "+stopping.GracePeriod.String())
	b.container.Wait()
	node.AwaitCount[event.PodRecovered](m, 1)
	require.NoError(t, b.other.Write("/data/again", "x"))
	assert.Empty(t, node.All[event.ContainerKilled](m))
}

func TestRestartUsesTheStopSignalAndIsFinishedByALaterMonitor(t *testing.T) {
	b := newAnnotatedBed(t, "restart", node.Cgroupfs, func(b *annotatedBed) {
		b.spec.Status.ContainerStatuses[1].StopSignal = new(corev1.SIGUSR1)
		b.spec.Spec.TerminationGracePeriodSeconds = new(int64(4))
	})
	first := b.repair()
	b.awaitTrapped(syscall.SIGUSR1)
	first.Stop()
	m := b.start(t)
	b.container.Wait()
	kubetest.Eventually(t, func() bool {
		return len(node.All[event.ContainerKilled](first))+len(node.All[event.ContainerKilled](m)) == 1
	})
	assert.Empty(t, node.All[event.ContainerStopping](m))
	assert.True(t, b.other.Running())
}

func TestContainerThatKubeletMightNotStartAgainIsNotEnded(t *testing.T) {
	b := newAnnotatedBed(t, "restart", node.Cgroupfs, func(b *annotatedBed) { b.spec.Spec.RestartPolicy = corev1.RestartPolicyOnFailure })
	m := b.repair("--reopen-grace=100ms", "--evict")
	assert.Contains(t, awaitRefusal(m), "restartPolicy is not Always")
	node.AwaitCount[event.PodEvicted](m, 1)
	assert.True(t, b.container.Running())
}

func TestEvictionWaitsForARestartUnderWay(t *testing.T) {
	b := newAnnotatedBed(t, "restart", node.Cgroupfs)
	b.trapping(b.container, syscall.SIGTERM)
	m := b.repair("--reopen-grace=1ms", "--evict")
	node.AwaitCount[event.PodRestartNeeded](m, 1)
	b.awaitTrapped(syscall.SIGTERM)
	b.awaitChecks()
	b.container.Kill()
	node.AwaitCount[event.PodRecovered](m, 1)
	assert.Empty(t, b.Answered("/eviction"))
}

func TestEvictionFollowsASignalThatDidNotHelp(t *testing.T) {
	b := newAnnotatedBed(t, "signal:USR1", node.Cgroupfs)
	m := b.repair("--reopen-grace=1ms", "--evict")
	node.Await[event.ContainerSignaled](m)
	node.Await[event.PodEvicted](m)
}

func TestPauseStopsAnActUntilResume(t *testing.T) {
	b := newAnnotatedBed(t, "", node.Cgroupfs)
	m := b.repair()
	b.command("pause")
	b.annotate("signal:USR1")
	assert.Contains(t, awaitRefusal(m), "paused")
	assert.Empty(t, b.trapped(b.container))
	b.command("resume")
	b.awaitTrapped(syscall.SIGUSR1)
}

func TestAnnotationIsNotFollowedWhereRepairsAreNotOurs(t *testing.T) {
	// leftHolding has an earlier monitor repair the volume. The next one learns of the annotation.
	leftHolding := func(t *testing.T, flags func(*annotatedBed) []string) (*annotatedBed, *node.Monitor) {
		b := newAnnotatedBed(t, "", node.Cgroupfs)
		b.repair().Stop()
		m := b.node.StartMonitor(append(flags(b), "--kubeconfig="+b.Kubeconfig, "--node-name=node", "--poll-interval=20ms")...)
		t.Cleanup(m.Stop)
		b.annotate("signal:USR1")
		return b, m
	}
	t.Run("another driver", func(t *testing.T) {
		b, _ := leftHolding(t, func(*annotatedBed) []string { return []string{"--heal=another"} })
		b.awaitChecks()
		assert.Empty(t, b.trapped(b.container))
	})
	t.Run("another namespace", func(t *testing.T) {
		b, m := leftHolding(t, func(*annotatedBed) []string {
			config := filepath.Join(t.TempDir(), "config.yaml")
			require.NoError(t, os.WriteFile(config, []byte("namespaces: [other]"), 0o600))
			return []string{"--heal=*", "--config=" + config}
		})
		assert.Contains(t, awaitRefusal(m), "namespace")
		assert.Empty(t, b.trapped(b.container))
	})
	t.Run("another healer", func(t *testing.T) {
		b, m := leftHolding(t, func(b *annotatedBed) []string {
			b.node.StartMonitor(append(b.driver.UseProxy(), "--heal=*")...)
			b.running.Publish(b.volume, node.Claim{}) // which waits until the proxy knows its driver
			return []string{"--heal=*"}
		})
		assert.Contains(t, awaitRefusal(m), "another monitor")
		assert.Empty(t, b.trapped(b.container))
	})
}

func TestIgnoredOpenFilesAreLoggedOnceAndNeedNoRestart(t *testing.T) {
	b := newAnnotatedBed(t, "ignore", node.Cgroupfs, func(b *annotatedBed) {
		b.spec.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: pods.ConditionType}}
	})
	m := b.repair("--reopen-grace=1ms", "--evict")
	b.awaitChecks()
	b.awaitReason(t, "VolumesHealthy")
	assert.Regexp(t, `shop/web +\S+ +OpenFiles +\S+ +ignored`, b.command("status"))
	assert.Contains(t, b.command("check"), "OK:")
	assert.Empty(t, node.All[event.PodRestartNeeded](m))
	assert.Empty(t, b.Answered("/eviction"))
	assert.Contains(t, node.AwaitCount[event.OpenFilesIgnored](m, 1)[0].Detail, "/data/")

	b.annotate("")
	node.AwaitCount[event.PodRestartNeeded](m, 1)
	assert.Len(t, node.All[event.OpenFilesIgnored](m), 1)
}

func TestWrongValueGivesOneEventOnThePodAndNothingElse(t *testing.T) {
	b := newAnnotatedBed(t, "signal:KILL", node.Cgroupfs)
	first := b.start(t)
	assert.Contains(t, node.Await[event.AnnotationRejected](first).Error, `"signal:KILL" is not`)
	b.Await(t, 1, "/events")
	first.Stop()

	m := b.repair("--reopen-grace=100ms")
	kubetest.Eventually(t, func() bool { return slices.Contains(b.posted(t, "PersistentVolumeClaim"), "PodRestartNeeded") })
	usual := []string{"VolumeUnhealthy", "WritesMayBeLost", "PodRestartNeeded"}
	assert.Equal(t, usual, b.posted(t, "PersistentVolumeClaim"))
	assert.Equal(t, append([]string{"AnnotationRejected"}, usual...), b.posted(t, "Pod"))
	assert.Empty(t, node.All[event.AnnotationRejected](m))
	assert.Empty(t, b.trapped(b.container))
}
