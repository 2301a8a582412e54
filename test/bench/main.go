// Command bench measures the real binary, and prints each figure beside its
// floor and beside --poll-only at 5 s, from the same run. docs/performance.md has the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

// The nodes that are measured.
var (
	small   = size{2, 20, 3}
	medium  = size{20, 200, 25}
	full    = size{200, 2000, 250}
	tenfold = size{2000, 20_000, 250}
)

func main() {
	if len(os.Args) == 2 && os.Args[1] == providerArgument {
		serveProvider()
		return
	}
	only := flag.String("only", "", "a regular expression for the names of the figures to measure")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	if err != nil {
		fmt.Fprintln(os.Stderr, "-only:", err)
		os.Exit(2)
	}
	sandbox.Offline() // some figures start servers
	node.Main(func(t node.T) {
		sandbox.NeedFUSE(t)
		var uname unix.Utsname
		must(t, unix.Uname(&uname))
		fmt.Printf("%d cores, Linux %s, %s. Times are median / p99.\n", runtime.NumCPU(), unix.ByteSliceToString(uname.Release[:]), runtime.Version())
		for _, figure := range []struct {
			name    string
			measure func(node.T)
		}{
			{"hold-errors", measureErrorsSeen},
			{"hold-throughput", measureThroughput},
			{"hold-idle", measureHeldIdle},
			{"relay", measureRelay},
			{"proxy", measureProxy},
			{"repair-20", func(t node.T) { measureRepair(t, small) }},
			{"repair-200", func(t node.T) { measureRepair(t, medium) }},
			{"repair-2000", func(t node.T) { measureRepair(t, full) }},
			{"idle-20", func(t node.T) { measureIdle(t, small) }},
			{"idle-200", func(t node.T) { measureIdle(t, medium) }},
			{"idle-2000", func(t node.T) { measureIdle(t, full) }},
			{"daemonset-repair", measureDaemonSetRepair},
			{"daemonset-calls", measureDaemonSetCalls},
			{"memory-cap", measureLimits},
			{"restart", measureDriverRestart},
			{"size-cpu", measureRepairCPU},
			{"size-unnamed", measureUnnamed},
			{"size-open-files", measureOpenFiles},
			{"size-namespaces", measureNamespaces},
			{"size-all-killed", func(t node.T) { measureAllKilled(t, tenfold) }},
			{"churn", measureChurn},
			{"hung", measureHung},
			{"cluster-status", measureClusterStatus},
		} {
			if wanted.MatchString(figure.name) {
				fmt.Printf("\n%s\n", figure.name)
				if node.Scope(figure.measure) != 0 {
					t.Errorf("%s could not be measured", figure.name)
				}
			}
		}
	})
}

func must(t node.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
