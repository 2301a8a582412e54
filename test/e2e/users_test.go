package e2e

import (
	"io/fs"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/container"
	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const someUser, fsGroup = 1000, 2000

// ownership is that of a volume's root.
type ownership struct {
	user, group int
	mode        fs.FileMode
}

func (o ownership) apply(t *testing.T, v *node.Volume) {
	require.NoError(t, os.Chown(v.Backing, o.user, o.group))
	require.NoError(t, os.Chmod(v.Backing, o.mode))
}

func (b *bed) appAs(v *node.Volume, user container.User) (*node.Pod, *node.Container) {
	pod := b.NewPod(v)
	return pod, pod.StartSpec(node.ContainerSpec{Mounts: []node.Mount{{Volume: v, Path: "/data"}}, User: user})
}

// killAndChangeRoot kills the daemon, and has its successor serve a root with this ownership, as an export that was made again would.
func (b *bed) killAndChangeRoot(v *node.Volume, root ownership) event.VolumeRecovered {
	b.t.Helper()
	b.awaitTicks(3)
	b.driver.Inject(driver.Fault{Kind: driver.HoldBefore, Method: driver.Stage, VolumeID: v.Handle, Times: 1})
	v.KillDaemon()
	b.driver.AwaitHeld()
	root.apply(b.t, v)
	b.driver.Release()
	return node.Await[event.VolumeRecovered](b.monitor, v.Match)
}

func TestNewRootThatRefusesThePodsUserAsksForARestart(t *testing.T) {
	sandbox.NeedRoot(t)
	for name, tc := range map[string]struct{ before, after ownership }{
		"group": {ownership{0, fsGroup, 0o770}, ownership{0, 0, 0o770}},
		"owner": {ownership{someUser, 0, 0o755}, ownership{0, 0, 0o755}},
		"mode":  {ownership{0, fsGroup, 0o775}, ownership{0, fsGroup, 0o755}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=100ms")
			v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyPermissions: "true"}})
			tc.before.apply(t, v)
			pod, c := b.appAs(v, container.User{ID: someUser, Groups: []int{fsGroup}})
			rootsPod, root := b.appAs(v, container.User{})
			require.NoError(t, c.Write("/data/before", "text"))

			require.Equal(t, []string{rootsPod.UID}, b.killAndChangeRoot(v, tc.after).Pods)
			require.ErrorIs(t, c.Write("/data/after", "text"), unix.EACCES)
			require.NoError(t, root.Write("/data/roots", "text"))
			b.restartNeeded(pod, event.PermissionsLost)
			b.awaitAbnormal(v, pod, true)
			b.awaitAbnormal(v, rootsPod, false)

			tc.before.apply(t, v)
			b.awaitPodRecovered(v, pod, event.PermissionsLost)
			require.NoError(t, c.Write("/data/after", "text"))
			assert.Len(t, node.All[event.PodRestartNeeded](b.monitor), 1)
		})
	}
}

func TestNewRootThatTakesNothingFromThePodsUserNeedsNoRestart(t *testing.T) {
	sandbox.NeedRoot(t)
	for name, tc := range map[string]struct{ before, after ownership }{
		"allowed by another right": {ownership{0, fsGroup, 0o770}, ownership{someUser, 0, 0o700}},
		"refused before as well":   {ownership{0, 0, 0o750}, ownership{0, 0, 0o700}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, driver.Config{}, "--poll-interval=20ms", "--reopen-grace=1ms")
			v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyPermissions: "true"}})
			tc.before.apply(t, v)
			pod, _ := b.appAs(v, container.User{ID: someUser, Groups: []int{fsGroup}})
			assert.Equal(t, []string{pod.UID}, b.killAndChangeRoot(v, tc.after).Pods)
			b.awaitTicks(3)
			assert.Empty(t, node.All[event.PodRestartNeeded](b.monitor))
		})
	}
}

// Without allow_other FUSE refuses root too, whether its daemon lives or not.
func TestMountOfAnotherUserIsProbedAsThatUser(t *testing.T) {
	sandbox.NeedRoot(t)
	eachFUSEMode(t, func(t *testing.T, config driver.Config) {
		b := newBed(t, config, "--poll-interval=20ms")
		v := b.volumeOf(node.VolumeSpec{Context: map[string]string{driver.KeyOwner: strconv.Itoa(someUser)}})
		pod := b.NewPod(v)
		c := pod.StartSpec(node.ContainerSpec{
			Mounts: []node.Mount{{Volume: v, Path: "/data", Options: container.Options{Unchecked: true}}}, User: container.User{ID: someUser},
		})
		_, err := os.ReadFile(pod.Target(v) + "/file")
		require.ErrorIs(t, err, unix.EACCES)
		b.awaitKnown(v, pod)

		assert.Equal(t, event.Disconnected, b.killAndRecover(v).Reason)
		reads(t, c, "/data/file", "root")
		assert.Empty(t, node.All[event.VolumeUnknown](b.monitor))
	})
}
