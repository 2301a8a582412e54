package e2e

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// library is a node with a driver, and with packages registry and recover at work in this process.
type library struct {
	*bed
	volumes *registry.Volumes
	healer  *repair.Healer
	paused  atomic.Bool
	drivers map[string]repair.DriverPolicy
	latest  atomic.Pointer[volume.Volume]
	// noMount has the Mounter leave its Mount function out.
	noMount atomic.Bool

	mu     sync.Mutex
	events []event.Event
}

func newLibrary(t *testing.T, config driver.Config) *library {
	t.Parallel()
	sandbox.NeedFUSE(t)
	n := node.New(t)
	return &library{bed: &bed{Node: n, t: t, driver: n.StartDriver(config)}}
}

func (l *library) run(opts registry.VolumeOptions) {
	var err error
	opts.PollInterval, opts.Events = 20*time.Millisecond, l.record
	l.volumes, err = registry.NewVolumes(opts)
	require.NoError(l.t, err)
	l.volumes.Subscribe(func(v volume.Volume) { l.latest.Store(&v) })
	client := csi.NewNodeClient(l.driver.Dial())
	healer := repair.New(l.volumes, repair.Options{
		Heals:  func(string) bool { return true },
		Policy: func() repair.Policy { return repair.Policy{Paused: l.paused.Load(), Drivers: l.drivers} },
		Mounter: func(_ context.Context, v volume.Volume) (repair.Mounter, error) {
			if l.noMount.Load() {
				return repair.Mounter{}, nil
			}
			return repair.Mounter{Mount: func(ctx context.Context, m volume.Mount, _ repair.Alternative) error {
				return mountThrough(ctx, client, v, m)
			}}, nil
		},
		Events: l.record,
	})
	l.healer = healer
	for _, run := range []func(context.Context){l.volumes.Run, healer.Run} {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { run(ctx) })
		l.t.Cleanup(func() { cancel(); running.Wait() })
	}
	l.t.Cleanup(func() {
		if l.t.Failed() {
			for _, e := range emitted[event.Event](l) {
				l.t.Logf("%T %+[1]v", e)
			}
		}
	})
	<-l.volumes.Started()
}

func mountThrough(ctx context.Context, client csi.NodeClient, v volume.Volume, m volume.Mount) (err error) {
	capability := &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}}}
	if m.Kind == volume.Staging {
		_, err = client.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: v.ID.Handle, StagingTargetPath: m.Path, VolumeCapability: capability})
		return err
	}
	request := &csi.NodePublishVolumeRequest{VolumeId: v.ID.Handle, TargetPath: m.Path, VolumeCapability: capability}
	if len(v.Mounts) > 0 && v.Mounts[0].Kind == volume.Staging {
		request.StagingTargetPath = v.Mounts[0].Path
	}
	_, err = client.NodePublishVolume(ctx, request)
	return err
}

func (l *library) record(e event.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

func emitted[E event.Event](l *library) (found []E) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.events {
		if typed, ok := e.(E); ok {
			found = append(found, typed)
		}
	}
	return found
}

func awaitEmitted[E event.Event](l *library) E {
	l.t.Helper()
	node.Eventually(l.t, event.Name(*new(E)), func() bool { return len(emitted[E](l)) > 0 })
	return emitted[E](l)[0]
}

// awaitVolume waits for a check of the only volume that satisfies holds.
func (l *library) awaitVolume(what string, holds func(volume.Volume) bool) {
	l.t.Helper()
	node.Eventually(l.t, what, func() bool { v := l.latest.Load(); return v != nil && holds(*v) })
}

func (l *library) awaitHealthy() {
	l.t.Helper()
	l.awaitVolume("a healthy volume", func(v volume.Volume) bool { return v.Condition == volume.Healthy })
}

// terminating is a pod in its grace period, whose application has data to flush.
type terminating struct {
	*node.Container
	volume           *node.Volume
	leaving, staying *node.Pod
	// dead is the mount at its target path.
	dead node.Table
}

// killDuringGracePeriod kills the daemons of a volume while one of its two pods is being deleted.
func (l *library) killDuringGracePeriod() terminating {
	v, staying, _ := l.app()
	leaving := l.NewPod(v)
	c := leaving.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
	var deleted atomic.Bool
	l.paused.Store(true)
	l.run(registry.VolumeOptions{KubeletDir: l.KubeletDir, PodState: func(uid string) volume.PodState {
		if uid == leaving.UID && deleted.Load() {
			return volume.PodLeaving
		}
		return volume.PodRunning
	}})
	l.awaitHealthy()
	deleted.Store(true)
	l.awaitVolume("the pod to be leaving", func(v volume.Volume) bool {
		return slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool { return m.Pod.State == volume.PodLeaving })
	})
	dead := l.Mounts().At(leaving.Target(v))
	v.KillDaemon()
	awaitEmitted[event.RepairSkipped](l)
	l.paused.Store(false)
	return terminating{c, v, leaving, staying, dead}
}

func TestTerminatingPodsContainersAreRepairedFromTheStagingMount(t *testing.T) {
	l := newLibrary(t, driver.Config{})
	pod := l.killDuringGracePeriod()
	assert.ElementsMatch(t, []string{pod.staying.UID, pod.leaving.UID}, awaitEmitted[event.VolumeRecovered](l).Pods)
	require.NoError(t, pod.Write("/data/flushed", "text"))
	reads(t, pod.Container, "/sub/file", "sub")
	assert.Equal(t, pod.dead, l.Mounts().At(pod.leaving.Target(pod.volume)))

	l.delete(pod.leaving)
	assert.Len(t, l.Mounts(), 2)
}

func TestTerminatingPodThatCannotBeRepairedIsNotCalledRecovered(t *testing.T) {
	l := newLibrary(t, driver.Config{Mode: driver.Direct})
	pod := l.killDuringGracePeriod()
	assert.Equal(t, []string{pod.staying.UID}, awaitEmitted[event.VolumeRecovered](l).Pods)
	require.ErrorIs(t, pod.Write("/data/flushed", "text"), unix.ENOTCONN)
	assert.Equal(t, pod.dead, l.Mounts().At(pod.leaving.Target(pod.volume)))

	l.delete(pod.leaving)
	assert.Equal(t, []string{pod.leaving.UID}, awaitEmitted[event.PodRemoved](l).Pods)
	assert.Empty(t, emitted[event.PodRestartNeeded](l))
}

func TestLibraryWithoutKubeletDirRepairsContainersOfAPathInKubeletsLayout(t *testing.T) {
	l := newLibrary(t, driver.Config{Mode: driver.Direct})
	v := l.volume()
	pod := l.NewPod(v)
	c := pod.Start(node.Mount{Volume: v, Path: "/data"}, node.Mount{Volume: v, Path: "/sub", SubPath: "dir"})
	l.run(registry.VolumeOptions{})
	l.volumes.Expect(volume.ID{Driver: driver.DefaultName, Handle: v.Handle}, volume.Target, pod.Target(v))
	l.awaitHealthy()

	v.KillDaemon()
	recovered := awaitEmitted[event.VolumeRecovered](l)
	assert.Equal(t, []string{pod.UID}, recovered.Pods)
	assert.Equal(t, 1, recovered.Containers)
	assert.Empty(t, recovered.Unexamined)
	reads(t, c, "/data/file", "root")
	reads(t, c, "/sub/file", "sub")
	c.Kill()
	reads(t, pod.StartSpec(c.Spec), "/sub/file", "sub")
}

func TestLibrarySaysWhichPathsContainersWereNotExamined(t *testing.T) {
	l := newLibrary(t, driver.Config{Mode: driver.Direct})
	v, path := l.volume(), l.HostPath()
	id := volume.ID{Driver: driver.DefaultName, Handle: v.Handle}
	require.NoError(t, mountThrough(t.Context(), csi.NewNodeClient(l.driver.Dial()), volume.Volume{ID: id}, volume.Mount{Kind: volume.Target, Path: path}))
	l.run(registry.VolumeOptions{})
	l.volumes.Expect(id, volume.Target, path)
	l.awaitHealthy()

	v.KillDaemon()
	assert.Equal(t, []string{path}, awaitEmitted[event.VolumeRecovered](l).Unexamined)
	_, err := os.ReadFile(path + "/file")
	assert.NoError(t, err)
}

func TestMounterWithoutMountFailsTheAttemptAndDetachesNothing(t *testing.T) {
	l := newLibrary(t, driver.Config{Mode: driver.Direct})
	v, _, c := l.app()
	l.noMount.Store(true)
	l.run(registry.VolumeOptions{KubeletDir: l.KubeletDir})
	l.awaitHealthy()
	before := l.Mounts()

	v.KillDaemon()
	assert.Contains(t, awaitEmitted[event.RemountFailed](l).Error, "no Mount function")
	assert.Equal(t, before, l.Mounts())

	l.noMount.Store(false)
	awaitEmitted[event.VolumeRecovered](l)
	reads(t, c, "/data/file", "root")
}
