package compat

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// workload is a node with one volume and one pod. The pod's container has the volume
// at /data, an emptyDir nested in it at /data/cache, and a subPath of it at /sub.
type workload struct {
	*node.Node
	t         *testing.T
	driver    *node.Driver
	volume    *node.Volume
	pod       *node.Pod
	cache     string
	container *node.Container
}

func newWorkload(t *testing.T, mode driver.Mode) *workload {
	t.Helper()
	t.Parallel()
	w := &workload{Node: node.New(t), t: t}
	w.driver = w.StartDriver(driver.Config{Mode: mode})
	w.volume = w.driver.NewVolume(node.VolumeSpec{
		Handle: "volume", Context: map[string]string{driver.KeyServer: "original"},
		StageSecrets: map[string]string{"password": "to-stage"}, PublishSecrets: map[string]string{"password": "to-publish"},
	})
	w.volume.Seed("file", "root")
	w.volume.Seed("dir/file", "sub")
	w.volume.Seed("cache/file", "hidden")
	return w
}

func (w *workload) startPod() {
	w.pod = w.NewPod(w.volume)
	w.cache = w.pod.EmptyDir()
	write(w.t, w.cache+"/file", "cache")
	w.container = w.pod.Start(
		node.Mount{Volume: w.volume, Path: "/data"},
		node.Mount{HostPath: w.cache, Path: "/data/cache"},
		node.Mount{Volume: w.volume, Path: "/sub", SubPath: "dir"})
}

// flags make a monitor repair the volume, and fail it over soon if it hangs.
func (w *workload) flags(more ...string) []string {
	config := filepath.Join(w.Dir, "config.yaml")
	write(w.t, config, "failover: [{driver: "+w.driver.Name+", volumes: '*', alternatives: [{volumeContext: {server: standby}}]}]")
	return slices.Concat(w.driver.UseProxy(), []string{"--heal=*", "--config=" + config, "--poll-interval=100ms", "--probe-timeout=2s", "--hang-grace=2s"}, more)
}

func (w *workload) startMonitor(flags ...string) *node.Monitor {
	return w.StartMonitor(w.flags(flags...)...)
}

// failOver makes the volume hang until the monitor has moved it to the standby server.
func (w *workload) failOver(m *node.Monitor) {
	hung := w.volume.Daemons()
	w.volume.SetFaults(filesystem.Faults{Hang: true, Only: []filesystem.Op{filesystem.Statfs}})
	node.Await[event.VolumeFailedOver](m)
	node.Await[event.VolumeRecovered](m)
	for _, daemon := range hung {
		_ = daemon.Kill() // it may have ended with its last mount
	}
}

func (w *workload) killDaemon() { w.volume.KillDaemon() }

// killAndRemount leaves only the binds to repair: the driver stacks a new mount on the dead one.
func (w *workload) killAndRemount() {
	w.volume.KillDaemon()
	w.volume.StackFresh()
}
