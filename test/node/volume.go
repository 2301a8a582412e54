package node

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// VolumeSpec is what a PersistentVolume, or an inline source, says.
type VolumeSpec struct {
	Handle         string // unique if empty
	FSType         string
	MountFlags     []string
	Context        map[string]string
	PublishContext map[string]string
	StageSecrets   map[string]string
	PublishSecrets map[string]string
}

// Volume is a CSI volume. It is staged while any pod has it.
type Volume struct {
	VolumeSpec
	Name        string // of the PersistentVolume, and of the volume's directory in pods
	StagingPath string // empty if the volume is not one that is staged
	Backing     string // where a FUSE volume's data lies, out of the monitor's and the faults' reach

	t      T
	driver *Driver
	inline bool

	mu     sync.Mutex
	staged bool
	users  map[*Pod]struct{}
}

// NewVolume defines a persistent volume. Nothing is mounted until a pod uses it.
func (d *Driver) NewVolume(spec VolumeSpec) *Volume {
	d.node.t.Helper()
	spec.Handle = cmp.Or(spec.Handle, "vol-"+strings.ToLower(rand.Text()[:12]))
	v := d.volume(d.node.unique("pv-"), spec)
	if d.Mode.Stages() {
		v.StagingPath = filepath.Join(d.node.KubeletDir, "plugins/kubernetes.io/csi", d.Name, digest(spec.Handle), "globalmount")
	}
	return v
}

// Inline defines an inline ephemeral volume of the pod, and publishes it.
func (p *Pod) Inline(d *Driver, spec VolumeSpec) *Volume {
	d.node.t.Helper()
	name := d.node.unique("inline-")
	spec.Handle = "csi-" + digest(p.UID+name)
	v := d.volume(name, spec)
	v.inline = true
	p.Publish(v, Claim{})
	return v
}

func (d *Driver) volume(name string, spec VolumeSpec) *Volume {
	d.node.t.Helper()
	v := &Volume{VolumeSpec: spec, Name: name, Backing: d.Backing(spec.Handle), t: d.node.t, driver: d, users: map[*Pod]struct{}{}}
	must(v.t, os.MkdirAll(v.Backing, 0o777))
	return v
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// Match is a [Match] for the events of this volume.
func (v *Volume) Match(e event.Event) bool {
	about, ok := e.(event.OfVolume)
	return ok && about.Subject().Handle == v.Handle && about.Subject().Driver == v.driver.Name
}

// Seed writes a file, and the directories above it, straight into Backing.
func (v *Volume) Seed(name, text string) {
	v.t.Helper()
	path := filepath.Join(v.Backing, name)
	must(v.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(v.t, os.WriteFile(path, []byte(text), 0o644))
}

// Daemons returns the volume's live FUSE daemons, oldest first.
func (v *Volume) Daemons() []filesystem.Daemon {
	v.t.Helper()
	daemons, err := v.driver.Control().Daemons(v.Handle)
	must(v.t, err)
	return daemons
}

// KillDaemon kills the volume's FUSE daemons, and returns once their mounts are dead.
func (v *Volume) KillDaemon() {
	v.t.Helper()
	v.eachDaemon(filesystem.Daemon.Kill)
}

// SetFaults replaces the faults of the volume's FUSE daemons. Later daemons start healthy.
func (v *Volume) SetFaults(faults filesystem.Faults) {
	v.t.Helper()
	v.eachDaemon(func(d filesystem.Daemon) error { return d.Set(faults) })
}

// SetBackend replaces the faults of the volume's FUSE daemons, be they live or yet to start.
func (v *Volume) SetBackend(faults filesystem.Faults) {
	v.t.Helper()
	must(v.t, v.driver.Control().SetBackend(driver.Backend{VolumeID: v.Handle, Faults: faults}))
	for _, daemon := range v.Daemons() {
		_ = daemon.Set(faults) // It may have ended meanwhile.
	}
}

// Stats sums the counters of the volume's live FUSE daemons.
func (v *Volume) Stats() filesystem.Stats {
	v.t.Helper()
	sum := filesystem.Stats{Ops: map[filesystem.Op]int{}, Callers: map[int][]filesystem.Op{}}
	v.eachDaemon(func(d filesystem.Daemon) error {
		stats, err := d.Stats()
		sum.Hanging += stats.Hanging
		for op, count := range stats.Ops {
			sum.Ops[op] += count
		}
		for pid, ops := range stats.Callers {
			sum.Callers[pid] = append(sum.Callers[pid], ops...)
		}
		return err
	})
	return sum
}

// StackFresh has the driver stack fresh mounts on the volume's own.
func (v *Volume) StackFresh() {
	v.t.Helper()
	must(v.t, v.driver.Control().StackFresh(v.Handle))
}

func (v *Volume) eachDaemon(do func(filesystem.Daemon) error) {
	v.t.Helper()
	must(v.t, v.driver.Control().EachDaemon(v.Handle, do))
}
