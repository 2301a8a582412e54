package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/filesystem"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// measureOpenFiles times failovers that must first look at every open file of the node.
func measureOpenFiles(t node.T) {
	const files, target = 200_000, 10 * time.Second
	var floor, floorCPU time.Duration
	inScope(t, func(t node.T) { floor, floorCPU = failOverAmong(t, 0) })
	took, cpu := failOverAmong(t, files)
	row("the grace ends -> 24 hung volumes well", "%.2f s among %d open files, target <= %v: %s", took.Seconds(), files, target, metOrMissed(took <= target))
	row("  floor: without those files", "%.2f s", floor.Seconds())
	row("the monitor's CPU from the hang on", "%.2f s", cpu.Seconds())
	row("  floor: without those files", "%.2f s", floorCPU.Seconds())
}

func failOverAmong(t node.T, files int) (afterGrace, cpu time.Duration) {
	const volumes, grace = 24, 3 * time.Second
	f := newFleet(t, size{volumes, volumes, volumes})
	config := filepath.Join(f.HostPath(), "config.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "failover: [{driver: %s, volumes: '*', alternatives: [{volumeContext: {server: b}}]}]", driver.DefaultName), 0o644))
	holdOpen(t, config, files)
	f.restart("--config="+config, "--poll-interval=200ms", "--probe-timeout=1s", "--hang-grace="+grace.String())

	before, began := costOf(f.monitor).cpu, time.Now()
	for _, v := range f.volumes {
		v.SetFaults(filesystem.Faults{Hang: true})
	}
	node.AwaitCount[event.VolumeRecovered](f.monitor, volumes, node.Where(func(e event.VolumeRecovered) bool { return e.Action == event.ActionFailover }))
	afterGrace, cpu = time.Since(began)-grace, costOf(f.monitor).cpu-before
	for _, w := range f.apps {
		_, err := w.container.Read("/data/file")
		must(t, err)
	}
	return afterGrace, cpu
}

// holdOpen starts processes that have count descriptors of a file between them, for reading.
func holdOpen(t node.T, path string, count int) {
	const each = 1000 // below the usual limit
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for range count / each {
		holder := exec.Command("sleep", "1h")
		holder.ExtraFiles = slices.Repeat([]*os.File{file}, each)
		must(t, holder.Start())
		t.Cleanup(func() { _ = holder.Process.Kill(); _ = holder.Wait() })
	}
}
