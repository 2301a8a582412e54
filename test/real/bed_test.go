//go:build real

package real

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestMain(m *testing.M) { sandbox.MainOffline(m) }

// Every volume holds this file. nginx serves it, and it is the probe file.
const page = "index.html"

// pageText is too long for btrfs to keep with its metadata, where reading it would not reach the disk.
var pageText = strings.Repeat("hello\n", 1000)

// withProbeFile is a configuration that has the monitor read it.
var withProbeFile = fmt.Sprintf("drivers: {%s: {probeFile: %s}}", driver.DefaultName, page)

// bed is a node whose driver is behind a monitor that repairs, and the applications on it.
type bed struct {
	*node.Node
	t       *testing.T
	driver  *node.Driver
	monitor *node.Monitor

	uses      []oracle.Use
	databases []*sqlite
}

func newBed(t *testing.T, mode driver.Mode, config string) *bed {
	sandbox.NeedOffline(t)
	b := &bed{Node: node.New(t), t: t}
	b.driver = b.StartDriver(driver.Config{Mode: mode})
	t.Cleanup(func() { showOnFailure(t, b.driver.ProgramLog()) })
	require.NoError(t, os.WriteFile(b.Dir+"/config.yaml", []byte(config), 0o644))
	b.startMonitor()
	return b
}

func (b *bed) startMonitor() {
	b.monitor = b.StartMonitor(append(b.driver.UseProxy(), "--heal=*", "--config="+b.Dir+"/config.yaml",
		"--poll-interval=1s", "--probe-timeout=4s", "--hang-grace=5s", "--call-timeout=15s", "--reopen-grace=1s")...)
}

// volumeOn makes a directory on a server, and a volume of it. The context's share leads up to that directory.
func (b *bed) volumeOn(s *server, name string, context map[string]string) *node.Volume {
	seed(b.t, filepath.Join(s.root, name))
	context[driver.KeyServer] = s.address()
	context[driver.KeyShare] += name
	secrets := map[string]string{driver.SecretUser: user, driver.SecretPassword: password}
	return b.driver.NewVolume(node.VolumeSpec{Context: context, StageSecrets: secrets, PublishSecrets: secrets})
}

func seed(t *testing.T, dir string) {
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, page), []byte(pageText), 0o644))
	// s3fs can lose sight of a new file that has never been closed.
	require.NoError(t, os.WriteFile(filepath.Join(dir, "access.log"), []byte("an earlier line\n"), 0o644))
}

// admit waits until a new application works, and has the oracle ask it from now on.
func (b *bed) admit(use oracle.Use) {
	b.t.Helper()
	b.awaitWorking(use)
	b.uses = append(b.uses, use)
}

func (b *bed) awaitWorking(uses ...oracle.Use) {
	b.t.Helper()
	for _, use := range uses {
		require.EventuallyWithT(b.t, func(t *assert.CollectT) { assert.NoError(t, use.Try()) }, node.WaitLimit, 100*time.Millisecond)
	}
}

// agree waits until what the monitor says is true of every application.
func (b *bed) agree() {
	b.t.Helper()
	oracle.Await(b.t, b.Node, b.monitor, b.uses...)
}

// allIsWell waits until every application works and the monitor says so, and checks the databases.
func (b *bed) allIsWell() {
	b.t.Helper()
	b.awaitWorking(b.uses...)
	b.agree()
	b.requireNoRowLost()
}

// awaitReason waits until status gives one of these reasons. An outage's reason can change, and is logged only at its start.
func (b *bed) awaitReason(v *node.Volume, reasons ...event.Reason) {
	b.t.Helper()
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		assert.Contains(t, reasons, b.status(t, v).Reason)
	}, node.WaitLimit, 250*time.Millisecond)
}

type volumeStatus struct {
	Handle    string
	Condition volume.Condition
	Reason    event.Reason
}

func (b *bed) status(t require.TestingT, v *node.Volume) volumeStatus {
	output, err := b.Command("status", "-o", "json").Output()
	require.NoError(t, err)
	var reply struct {
		Monitors []struct{ Volumes []volumeStatus }
	}
	require.NoError(t, json.Unmarshal(output, &reply))
	require.Len(t, reply.Monitors, 1)
	volumes := reply.Monitors[0].Volumes
	i := slices.IndexFunc(volumes, func(s volumeStatus) bool { return s.Handle == v.Handle })
	require.NotEqual(t, -1, i, "status lacks the volume")
	return volumes[i]
}

func (b *bed) awaitSkipped(v *node.Volume, cause event.Cause) {
	b.t.Helper()
	node.AwaitCount[event.RepairSkipped](b.monitor, 1, v.Match, node.Where(func(e event.RepairSkipped) bool { return e.Cause == cause }))
}

// awaitOpenFiles waits until a pod is told to restart for what it holds open, and returns the detail.
func (b *bed) awaitOpenFiles(pod *node.Pod) string {
	b.t.Helper()
	needed := node.AwaitCount[event.PodRestartNeeded](b.monitor, 1, about(pod))[0]
	assert.Equal(b.t, event.OpenFiles, needed.Cause)
	return needed.Detail
}

// mountCalls counts the driver's stage and publish calls.
func (b *bed) mountCalls() int { return len(b.driver.Calls(driver.Stage, driver.Publish)) }

func about(pod *node.Pod) node.Match {
	return node.Where(func(e event.OfVolume) bool { return slices.Contains(e.Subject().Pods, pod.UID) })
}

func action(want event.Action) node.Match {
	return node.Where(func(e event.VolumeRecovered) bool { return e.Action == want })
}

// check runs "csi-medic check", which must end and close its output.
func (b *bed) check() (status int, output string) {
	b.t.Helper()
	var text strings.Builder
	cmd := b.Command("check")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &text, &text, node.WaitLimit
	require.NoError(b.t, cmd.Start())
	limit := time.AfterFunc(node.WaitLimit, func() { _ = cmd.Process.Kill() })
	require.NotErrorIs(b.t, cmd.Wait(), exec.ErrWaitDelay)
	require.True(b.t, limit.Stop(), "check did not end")
	return cmd.ProcessState.ExitCode(), text.String()
}
