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

// rates are in MiB/s.
type rates []float64

func (r rates) median() float64 { return slices.Sorted(slices.Values(r))[len(r)/2] }

func (r rates) String() string {
	return fmt.Sprintf("%.0f MiB/s, from %.0f to %.0f (n=%d)", r.median(), slices.Min(r), slices.Max(r), len(r))
}

// rate lets a suspended reader run for a second.
func rate(t node.T, r node.Reader) float64 {
	r.Resume()
	defer r.Suspend()
	before := r.AwaitBlocks(1)
	var after app.Reads
	took := timed(func() { time.Sleep(time.Second); after = r.Reads() })
	if after.Failed+after.Wrong > 0 {
		t.Fatalf("the reader failed: %+v", after)
	}
	return float64(after.Right-before.Right) * app.Block / (1 << 20) / took.Seconds()
}

// compareRates measures in turn, so that both meet the same noise. The ratio must reach least.
func compareRates(t node.T, name string, reader node.Reader, floorName string, floorReader node.Reader, least float64) {
	var ours, floor rates
	for range 9 {
		ours, floor = append(ours, rate(t, reader)), append(floor, rate(t, floorReader))
	}
	ratio := ours.median() / floor.median()
	row(name, "%v", ours)
	row("  "+floorName, "%v", floor)
	row("  ratio", "%.2fx, target >= %gx: %s", ratio, least, metOrMissed(ratio >= least))
}

func measureThroughput(t node.T) {
	const blocks = 512
	start := func(n readNode, name string) node.Reader {
		r := n.pod.StartReader(n.volume, n.seed(name, blocks), app.ByDescriptor, 0)
		r.AwaitBlocks(blocks)
		r.Suspend()
		return r
	}
	held, plain := newReadNode(t, holdLimit), newReadNode(t, 0)
	old := start(held, "old")
	held.awaitHold()
	compareRates(t, "a healthy volume with hold", old, "without hold", start(plain, "plain"), 0.95)
	held.killAndRepair()
	compareRates(t, "through the old connection", old, "through the new mount", start(held, "new"), 0.5)
}

func measureHeldIdle(t node.T) {
	f := newHeldFleet(t, full, holdLimit)
	f.AwaitConnectionsHeld(f.volumes...)
	time.Sleep(20 * time.Second) // until nothing on the node is new
	idle := load(f.monitor, func() { time.Sleep(idleTime) })
	used := costOf(f.monitor)
	f.AwaitConnectionsHeld(f.volumes...)
	row("held filesystems, pod mounts, containers", "%d, %d, %d", full.filesystems, full.podMounts, full.containers)
	row("idle", "%.2f%% of a core, target <= 0.5%%: %s", idle, metOrMissed(idle <= 0.5))
	row("memory, with its child processes", "%.1f MiB RSS (%.1f PSS), target <= 64: %s", used.rss, used.pss, metOrMissed(used.rss <= 64))
}
