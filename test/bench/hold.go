package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/test/app"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const holdLimit = time.Minute

// readNode has one volume, which one pod reads.
type readNode struct {
	*fleet
	volume *node.Volume
	pod    *node.Pod
	hold   time.Duration
}

func newReadNode(t node.T, hold time.Duration) readNode {
	f := newHeldFleet(t, size{filesystems: 1}, hold)
	return readNode{f, f.volumes[0], f.NewPod(f.volumes[0]), hold}
}

// seed returns the name of a new file.
func (n readNode) seed(name string, blocks int) string {
	n.volume.Seed(name, string(app.Pattern(name, blocks)))
	return name
}

func (n readNode) awaitHold() {
	if n.hold > 0 {
		n.AwaitConnectionsHeld(n.volume)
	}
}

func (n readNode) killAndRepair() {
	n.awaitHold()
	n.volume.KillDaemon()
	node.Await[event.VolumeRecovered](n.monitor)
}

func measureErrorsSeen(t node.T) {
	const kills, mountTime = 3, 500 * time.Millisecond
	through := func(hold time.Duration) (fared []app.Reads) {
		n := newReadNode(t, hold)
		var readers []node.Reader
		for _, way := range app.Ways() {
			readers = append(readers, n.pod.StartReader(n.volume, n.seed(string(way), 4), way, time.Millisecond))
		}
		n.driver.Inject(driver.Fault{Kind: driver.ServeLate, Method: driver.Stage, Delay: mountTime})
		for range kills {
			n.killAndRepair()
			time.Sleep(time.Second)
		}
		for _, r := range readers {
			fared = append(fared, r.Stop())
		}
		return fared
	}
	without, with := through(0), through(holdLimit)
	row("kills, and the driver's time to mount", "%d, %v", kills, mountTime)
	wrong := 0
	for i, way := range app.Ways() {
		row(fmt.Sprint("errors seen by ", way), "%d of %d reads, target 0: %s", with[i].Failed, with[i].Failed+with[i].Right, metOrMissed(with[i].Failed == 0))
		row("  without hold", "%d of %d reads", without[i].Failed, without[i].Failed+without[i].Right)
		wrong += with[i].Wrong + without[i].Wrong
	}
	row("blocks with a wrong byte", "%d, target 0: %s", wrong, metOrMissed(wrong == 0))
}

type figures []float64

func (f figures) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(f))[int(q*float64(len(f)))]
}

// rate lets a suspended reader run for a fifth of a second, and returns MiB/s.
func rate(t node.T, r node.Reader) float64 {
	r.Resume()
	defer r.Suspend()
	before := r.AwaitBlocks(1)
	var after app.Reads
	took := timed(func() { time.Sleep(200 * time.Millisecond); after = r.Reads() })
	if after.Failed+after.Wrong > 0 {
		t.Fatalf("the reader failed: %+v", after)
	}
	return float64(after.Right-before.Right) * app.Block / (1 << 20) / took.Seconds()
}

// compareRates takes many short pairs, each in the other order than the last, so that both halves of a pair
// meet the same noise. The median of their ratios must reach least.
func compareRates(name string, measure func() float64, floorName string, measureFloor func() float64, least float64) {
	const pairs = 60
	ours, floor, ratios := make(figures, pairs), make(figures, pairs), make(figures, pairs)
	for i := range pairs {
		if i%2 == 0 {
			ours[i], floor[i] = measure(), measureFloor()
		} else {
			floor[i], ours[i] = measureFloor(), measure()
		}
		ratios[i] = ours[i] / floor[i]
	}
	ratio := ratios.quantile(0.5)
	row(name, "%.0f MiB/s", ours.quantile(0.5))
	row("  "+floorName, "%.0f MiB/s", floor.quantile(0.5))
	row("  ratio", "%.2fx (quartiles %.2f and %.2f, n=%d), target >= %gx: %s",
		ratio, ratios.quantile(0.25), ratios.quantile(0.75), pairs, least, metOrMissed(ratio >= least))
}

func measureThroughput(t node.T) {
	const blocks = 512
	n := newReadNode(t, holdLimit)
	start := func(name string) func() float64 {
		r := n.pod.StartReader(n.volume, n.seed(name, blocks), app.ByDescriptor, 0)
		r.AwaitBlocks(blocks)
		r.Suspend()
		return func() float64 { return rate(t, r) }
	}
	// Two daemons differ by more than a hold could cost. So one is measured, and a pause has its connection let go.
	old, held := start("old"), true
	hold := func(wanted bool) {
		if wanted && !held {
			must(t, n.Command("resume").Run())
			n.awaitHold()
		} else if held && !wanted {
			must(t, n.Command("pause").Run())
			node.Await[event.VolumeNotHeld](n.monitor)
		}
		held = wanted
	}
	n.awaitHold()
	compareRates("a healthy volume with hold", func() float64 { hold(true); return old() }, "without hold", func() float64 { hold(false); return old() }, 0.95)
	hold(true)
	n.killAndRepair()
	compareRates("through the old connection", old, "through the new mount", start("new"), 0.5)
}

func measureHeldIdle(t node.T) {
	f := newHeldFleet(t, full, holdLimit)
	f.AwaitConnectionsHeld(f.volumes...)
	// A second monitor, so that both are measured at once.
	plain := f.StartMonitor("--state-dir=" + f.HostPath())
	time.Sleep(20 * time.Second) // until nothing on the node is new
	var baseline float64
	idle := load(f.monitor, func() { baseline = load(plain, func() { time.Sleep(idleTime) }) })
	plain.Stop()
	used := costOf(f.monitor)
	f.AwaitConnectionsHeld(f.volumes...)
	row("held filesystems, pod mounts, containers", "%d, %d, %d", full.filesystems, full.podMounts, full.containers)
	row("idle", "%.2f%% of a core, target <= 0.5%%: %s", idle, metOrMissed(idle <= 0.5))
	row("  without hold", "%.2f%% of a core", baseline)
	row("memory, with its child processes", "%.1f MiB RSS (%.1f PSS), target <= 64: %s", used.rss, used.pss, metOrMissed(used.rss <= 64))
}
