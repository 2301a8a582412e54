package plugin

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/test/simulated"
)

// execBed has the claim "data" on n1 and n2, and notes each command that changes something.
type execBed struct {
	*simulated.Cluster
	mu  sync.Mutex
	ran []string
}

func newExecBed(t *testing.T) *execBed {
	const status = `{"monitors": [{"volumes": [
		{"driver": "s3", "handle": "-data", "name": "pv-data", "condition": "Unhealthy", "pods": ["uid-web-1", "uid-web-2"]},
		{"driver": "s3", "handle": "logs", "name": "pv-twin", "condition": "Healthy", "users": [{"uid": "uid-web-1", "persistentVolume": "pv-logs"}]},
		{"driver": "s3", "handle": "inline", "name": "pv-data", "condition": "Unhealthy", "pods": ["uid-stranger"]}]}]}`
	b := &execBed{}
	b.Cluster = simulated.Start(t, func(o *simulated.Objects) {
		for _, name := range []string{"n1", "n2", "n3"} {
			o.AddNode(name, "a", simulated.Answering())
		}
		o.Pods[2] = simulated.Monitor("medic-n3", "n3", "--state-dir=/state")
		o.Pods = append(o.Pods, simulated.Pod("shop", "web-1", "n1", "data", "logs"), simulated.Pod("shop", "web-2", "n2", "data"),
			simulated.Pod("other", "web-1", "n3", "data"), simulated.Pod("shop", "logs", "n3"), simulated.Pod("shop", "pending", ""))
		o.Claims = map[string]string{"shop/data": "pv-data", "shop/logs": "pv-logs", "shop/idle": "pv-idle"}
		o.Exec = func(pod string, command []string, out, _ io.Writer) int {
			if command[1] == "status" {
				_, _ = io.WriteString(out, status)
				return 0
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			b.ran = append(b.ran, pod+": "+strings.Join(command, " "))
			_, _ = fmt.Fprintln(out, "done\x1b[2J")
			return strings.Count(strings.Join(command, " "), "inline")
		}
	})
	return b
}

func (b *execBed) take() (ran []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ran, b.ran = b.ran, nil
	slices.Sort(ran)
	return ran
}

func TestCommandsFindTheirNodesAndVolumesByName(t *testing.T) {
	b := newExecBed(t)
	const heal = ": csi-medic heal --dry-run=false --driver=s3 -- "
	for command, want := range map[string][]string{
		"pause data":                    {"medic-n1: csi-medic pause", "medic-n2: csi-medic pause"},
		"resume web-2":                  {"medic-n2: csi-medic resume"},
		"pause -n other pod/web-1":      {"medic-n3: csi-medic pause --state-dir=/state"},
		"pause n1":                      {"medic-n1: csi-medic pause"},
		"heal pvc/data":                 {"medic-n1" + heal + "-data", "medic-n2" + heal + "-data"},
		"heal web-1":                    {"medic-n1" + heal + "-data", "medic-n1" + heal + "logs"},
		"heal --dry-run claim/logs":     {"medic-n1: csi-medic heal --dry-run=true --driver=s3 -- logs"},
		"doctor n2 --heal=s3 -o values": {"medic-n2: csi-medic doctor --output=values --heal=s3"},
	} {
		out, err := kubectl(t, b.Cluster, strings.Fields(command)...)
		require.NoError(t, err, "%s: %s", command, out)
		assert.Equal(t, want, b.take(), command)
		assert.Regexp(t, `^On node n\d:\ndone\\x1b\[2J\n`, out)
	}

	_, err := kubectl(t, b.Cluster, "heal", "node/n1")
	assert.Equal(t, display.ExitStatus(1), err, "one of the two repairs fails")
	assert.Equal(t, []string{"medic-n1" + heal + "-data", "medic-n1" + heal + "inline"}, b.take())
}

func TestDoubtfulNameRunsNothing(t *testing.T) {
	b := newExecBed(t)
	for name, want := range map[string]string{
		"logs": "give one of [pvc/logs pod/logs]", "typo": "neither a claim or pod in namespace shop", "svc/web": "none of NAME",
		"pod/": "none of NAME", "idle": "pvc/idle is in use on no node", "pending": "pod/pending is in use on no node", "pod/a/b": "may not contain",
	} {
		_, err := kubectl(t, b.Cluster, "pause", name)
		assert.ErrorContains(t, err, want, name)
	}
	b.Change(func(o *simulated.Objects) { o.Forbidden = []string{"persistentvolumeclaims"} })
	_, err := kubectl(t, b.Cluster, "pause", "n1")
	assert.ErrorContains(t, err, "cannot tell whether pvc/n1 is meant")
	assert.Empty(t, b.take())
}

func TestPauseGoesOnPastANodeWithNoMonitorAndFails(t *testing.T) {
	b := newExecBed(t)
	b.Change(func(o *simulated.Objects) { o.Pods = o.Pods[1:] })
	out, err := kubectl(t, b.Cluster, "pause", "data")
	assert.Equal(t, display.ExitStatus(1), err)
	assert.Contains(t, out, "node n1: it has no monitor")
	assert.Equal(t, []string{"medic-n2: csi-medic pause"}, b.take())
}

func TestNothingChangesWithoutTheRightToExec(t *testing.T) {
	b := newExecBed(t)
	b.Change(func(o *simulated.Objects) { o.Forbidden = []string{"pods/exec"} })
	for _, command := range []string{"heal", "pause", "resume"} {
		out, err := kubectl(t, b.Cluster, command, "web-2")
		assert.Equal(t, display.ExitStatus(1), err)
		assert.Regexp(t, `by exec in pod kube-system/medic-n2: .*pods/exec "medic-n2" is forbidden`, out)
	}
	assert.Empty(t, b.take())
	assert.Equal(t, 3, viewOf(t, b.Cluster).Totals.Answered)
}
