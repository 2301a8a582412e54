// Command demo breaks a provider's socket and a mounted volume under the real
// binary, and shows each being repaired. It runs in namespaces of its own.
package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func main() {
	node.Main(func(t node.T) {
		sandbox.NeedFUSE(t)
		began := time.Now()
		n := node.New(t)
		s := &stage{t: t, node: n}
		fmt.Println("csi-medic polls once an hour here, so only events drive it.")
		s.cureStuckDriver()
		d := n.StartDriver(driver.Config{})
		s.monitor = n.StartMonitor(append(d.UseProxy(), "--heal=*", "--poll-interval=1h")...)
		s.killDaemon(d)
		s.monitor.Stop()
		s.killUnderReaders()
		fmt.Printf("\nDone in %v.\n", time.Since(began).Round(10*time.Millisecond))
	})
}

// stage is the node on which the demo plays.
type stage struct {
	t       node.T
	node    *node.Node
	monitor *node.Monitor
}

func (s *stage) must(err error) {
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

// say prints a line, with the time since the fault if that is given.
func (s *stage) say(after time.Duration, format string, args ...any) {
	stamp := ""
	if after != 0 {
		stamp = fmt.Sprintf("+%.1f ms", after.Seconds()*1000)
	}
	fmt.Printf("%12s  %s\n", stamp, strings.ReplaceAll(fmt.Sprintf(format, args...), s.node.Dir, ""))
}
