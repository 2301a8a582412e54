package oracle

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/csi-medic/csi-medic/test/node"
)

// Use is one container's use of one volume. Name every pod of a volume, since an outage may be about any.
type Use struct {
	Volume    *node.Volume
	Pod       *node.Pod
	Container *node.Container
	// Try does the application's work once, with whatever files it holds open.
	// It runs on a goroutine of its own, and may block: that counts as failing.
	Try func() error
}

// Await waits until the monitor and the applications agree, and fails the test if they never do.
func Await(t node.T, n *node.Node, m *node.Monitor, uses ...Use) {
	t.Helper()
	apps := newApplications(uses)
	for deadline := time.Now().Add(node.WaitLimit); ; time.Sleep(50 * time.Millisecond) {
		err := check(n, m, apps)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the monitor and the applications do not agree:\n%v", err)
		}
	}
}

// Check compares once, and returns every disagreement. Call it from the test's goroutine.
func Check(n *node.Node, m *node.Monitor, uses ...Use) error {
	return check(n, m, newApplications(uses))
}

func check(n *node.Node, m *node.Monitor, apps applications) error {
	before, err := readReports(n, m, apps)
	if err != nil {
		return err
	}
	outcomes := apps.try()
	host := n.Mounts()
	var disagreements []error
	for v, report := range before {
		if err := errors.Join(report.compare(outcomes[v]), oneFilesystem(host, v, report, outcomes[v])); err != nil {
			disagreements = append(disagreements, fmt.Errorf("volume %s: %w", v.Handle, err))
		}
	}
	after, err := readReports(n, m, apps)
	if err == nil && !reflect.DeepEqual(before, after) {
		err = errors.New("the monitor's reports changed while the applications were tried")
	}
	return errors.Join(append(disagreements, err)...)
}
