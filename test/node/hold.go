package node

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// HoldFlag writes a configuration that gives the driver this hold, and returns the monitor's flag for it.
func (d *Driver) HoldFlag(limit time.Duration) string {
	d.node.t.Helper()
	path := filepath.Join(d.node.HostPath(), "config.yaml")
	must(d.node.t, os.WriteFile(path, fmt.Appendf(nil, "drivers: {%s: {hold: %v}}", d.Name, limit), 0o644))
	return "--config=" + path
}

// ErrorsPerHeldDeath returns how many errors a reader may get when a daemon dies whose connection is held.
// Before Linux 6.9 a request that the daemon had read cannot be sent again, so the one call in flight fails.
func ErrorsPerHeldDeath(t T) int {
	t.Helper()
	var name unix.Utsname
	must(t, unix.Uname(&name))
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	must(t, err)
	if major > 6 || (major == 6 && minor >= 9) {
		return 0
	}
	return 1
}

// AwaitConnectionsHeld waits until "csi-medic status" shows that these volumes' FUSE connections would outlive their daemons.
func (n *Node) AwaitConnectionsHeld(volumes ...*Volume) {
	n.t.Helper()
	type status struct {
		Handle string
		Hold   volume.Hold
	}
	Eventually(n.t, "the volumes to be held", func() bool {
		var reply struct{ Monitors []struct{ Volumes []status } }
		output, err := n.Command("status", "-o", "json").Output()
		must(n.t, err)
		must(n.t, json.Unmarshal(output, &reply))
		missing := slices.Clone(volumes)
		for _, monitor := range reply.Monitors {
			for _, s := range monitor.Volumes {
				missing = slices.DeleteFunc(missing, func(v *Volume) bool { return v.Handle == s.Handle && s.Hold.State == volume.Held })
			}
		}
		return len(missing) == 0
	})
}
