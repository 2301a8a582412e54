package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/oracle"
	"github.com/csi-medic/csi-medic/watcher/event"
)

var oldPassword = map[string]string{driver.SecretPassword: "old-password"}

// refuseOldPassword answers as the SMB driver does.
var refuseOldPassword = driver.Fault{Kind: driver.Fail, Secrets: oldPassword, Message: "exit status 32: mount error(13): Permission denied"}

func TestWrongPasswordIsTriedOnceWhilePodsComeAndGo(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volumeOf(node.VolumeSpec{StageSecrets: oldPassword})
	u := b.user(v)
	b.driver.Inject(refuseOldPassword)
	v.KillDaemon()
	assert.Equal(t, event.Duration(time.Minute), node.Await[event.RemountFailed](b.monitor).RetryIn)
	for range 3 {
		pod := b.NewPod(v)
		b.awaitAbnormal(v, pod, true)
		b.awaitTicks(1)
		b.delete(pod)
	}
	assert.Len(t, b.callsAt(v.StagingPath, driver.Stage), 2, "kubelet's, and one of the repair's")
	oracle.Await(t, b.Node, b.monitor, u.use())
	assert.Contains(t, b.awaitCause(v, event.AttemptsFail).Detail, "mount error(13)")
}

func TestWrongPasswordOfAPublishIsTriedOnceAfterItsStageHasWorked(t *testing.T) {
	b := newBed(t, driver.Config{}, "--poll-interval=20ms")
	v := b.volumeOf(node.VolumeSpec{PublishSecrets: oldPassword})
	u := b.user(v)
	b.driver.Inject(refuseOldPassword)
	v.KillDaemon()
	assert.Equal(t, event.Duration(time.Minute), node.Await[event.RemountFailed](b.monitor).RetryIn)
	b.awaitTicks(10)
	assert.Len(t, b.callsAt(v.StagingPath, driver.Stage), 2)
	assert.Len(t, b.callsAt(u.pod.Target(v), driver.Publish), 2, "kubelet's, and one of the repair's")
}

func TestPasswordThatANewPodBringsEndsTheWait(t *testing.T) {
	b := newBed(t, driver.Config{Mode: driver.Direct})
	v := b.volumeOf(node.VolumeSpec{PublishSecrets: oldPassword})
	first, second := b.user(v), b.user(v)
	resume := b.pause()
	v.KillDaemon()
	b.awaitAbnormal(v, first.pod, true)
	b.awaitAbnormal(v, second.pod, true)
	b.driver.Inject(refuseOldPassword)
	resume()
	node.Await[event.RemountFailed](b.monitor)
	require.Len(t, b.driver.Calls(driver.Publish), 3, "one login, not one for each pod")

	v.PublishSecrets = map[string]string{driver.SecretPassword: "new-password"}
	b.NewPod(v)
	assert.Less(t, node.Await[event.VolumeRecovered](b.monitor).Downtime, event.Duration(time.Minute))
	reads(t, first.Container, "/data/file", "root")
	reads(t, second.Container, "/data/file", "root")
	assert.Len(t, node.All[event.RemountFailed](b.monitor), 1)
}

func TestWaitAfterUnavailableSaysWhatHappened(t *testing.T) {
	b := newBed(t, driver.Config{})
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.Fail, Code: codes.Unavailable, Times: 1}, driver.Fault{Kind: driver.FromMemory})
	v.KillDaemon()
	message := node.AwaitCount[event.RemountFailed](b.monitor, 2)[1].Error
	assert.Contains(t, message, "a call to stage "+v.StagingPath+" ended with the status Unavailable")
	assert.Contains(t, message, "nothing is unpublished for 2m0s")
	assert.NotContains(t, message, "timed out")
}

func TestDriverThatRestartsCostsOneLine(t *testing.T) {
	for name, end := range map[string]func(*bed, *node.Volume){
		"with its daemons": func(b *bed, _ *node.Volume) { b.driver.Kill() },
		"in the middle of a repair": func(b *bed, v *node.Volume) {
			b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage})
			v.KillDaemon()
			b.driver.AwaitHeld()
			b.driver.Kill()
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--stall-after=1s")
			v, _, c := b.app()
			end(b, v)
			assert.Equal(t, event.DriverAway, node.Await[event.RecoveryStalled](b.monitor).Cause) // by when there have been several attempts
			b.driver.Restart()
			node.Await[event.VolumeRecovered](b.monitor)
			reads(t, c, "/data/file", "root")
			assert.Empty(t, node.All[event.RemountFailed](b.monitor))
			skipped := node.All[event.RepairSkipped](b.monitor)
			require.Len(t, skipped, 1)
			assert.Equal(t, event.DriverAway, skipped[0].Cause)
		})
	}
}

// The attempt waits for a mount that never comes.
func TestOutageStallsWhileItsAttemptIsStillUnderWay(t *testing.T) {
	b := newBed(t, driver.Config{}, "--stall-after=100ms", "--call-timeout=1s", "--mount-wait=1h")
	v, _, _ := b.app()
	b.driver.Inject(driver.Fault{Kind: driver.MountNothing})
	v.KillDaemon()
	assert.Equal(t, event.InProgress, node.Await[event.RecoveryStalled](b.monitor).Cause)
	assert.True(t, b.status(v).Stalled)
	assert.Empty(t, node.All[event.RemountFailed](b.monitor))
}
