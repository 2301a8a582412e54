package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
)

type samples []time.Duration

// quantile uses the nearest rank, so the p99 of fewer than 100 samples is their maximum.
func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

func (s samples) String() string {
	ms := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds()*1000, 'g', 4, 64) }
	return fmt.Sprintf("%s / %s ms (n=%d)", ms(s.median()), ms(s.quantile(0.99)), len(s))
}

func row(name, format string, args ...any) {
	fmt.Printf("  %-44s %s\n", name, fmt.Sprintf(format, args...))
}

func metOrMissed(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// compare prints a figure, its floor and their ratio, which must not pass most.
func compare(name string, ours samples, floorName string, floor samples, most float64) {
	ratio := ours.median().Seconds() / floor.median().Seconds()
	row(name, "%v", ours)
	row("  floor: "+floorName, "%v", floor)
	row("  ratio", "%.2fx, target <= %gx: %s", ratio, most, metOrMissed(ratio <= most))
}

// cost is what a monitor uses, with its children.
type cost struct {
	cpu      time.Duration
	threads  int
	rss, pss float64 // MiB; PSS counts once the pages that the processes share
	peak     float64 // the sum of each process's highest RSS
}

func costOf(m *node.Monitor) (c cost) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		if filepath.Base(dir) != strconv.Itoa(m.PID()) && number(dir+"/status", "PPid") != m.PID() {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|2), &used) == nil { // the process's CPU clock
			c.cpu += time.Duration(used.Nano())
		}
		c.threads += number(dir+"/status", "Threads")
		c.rss += float64(number(dir+"/smaps_rollup", "Rss")) / 1024
		c.peak += float64(number(dir+"/status", "VmHWM")) / 1024
		c.pss += float64(number(dir+"/smaps_rollup", "Pss")) / 1024
	}
	return c
}

func number(file, name string) (n int) {
	text, _ := os.ReadFile(file)
	_, value, _ := strings.Cut(string(text), "\n"+name+":")
	_, _ = fmt.Sscan(value, &n)
	return n
}

// load returns the percentage of a core that the monitor uses while during runs.
func load(m *node.Monitor, during func()) float64 {
	began, before := time.Now(), costOf(m).cpu
	during()
	return 100 * (costOf(m).cpu - before).Seconds() / time.Since(began).Seconds()
}
