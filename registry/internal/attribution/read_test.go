package attribution

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/internal/observed"
	"github.com/csi-medic/csi-medic/registry/volume"
)

func TestOldDeviceNumberCountsOnlyIfItCannotHaveBeenReused(t *testing.T) {
	var target Target
	volumes := t.TempDir()
	target.Path = volumes + "/ours/mount"
	require.NoError(t, os.Mkdir(volumes+"/theirs", 0o755)) // so that a likeness is not enough
	node, err := mount.ReadTable(mount.TableOf(1))
	require.NoError(t, err)
	kept := func(device uint64, left observed.Departure) bool {
		target.Left = left
		bind := observed.Bind{Bind: volume.Bind{Origin: volume.Origin{Target: target.Path}, Device: device}, Inferred: true}
		bind.Container = volume.Container{ID: "app", PIDs: []int{os.Getpid()}}
		return len(Pod{Targets: []Target{target}}.DropLookAlikes([]observed.Bind{bind})) == 1
	}

	old, onNode, now := unix.Mkdev(0, 1<<19), node[0].Device, time.Now()
	assert.True(t, kept(old, observed.Departure{Device: old, At: now}))
	assert.False(t, kept(old, observed.Departure{Device: old, At: now.Add(-24 * time.Hour)}), "the container started later")
	assert.False(t, kept(old, observed.Departure{Device: old + 1, At: now}), "another device left")
	assert.False(t, kept(onNode, observed.Departure{Device: onNode, At: now}), "a hostPath has the number")
	target.ContainersRead = []string{"app"}
	assert.False(t, kept(old, observed.Departure{Device: old, At: now}), "the mount came after the container was read")
}

func TestContainerStaysReadWhileItCannotBe(t *testing.T) {
	pod := Pod{Containers: []Container{
		{Container: volume.Container{ID: "new"}, Table: mount.Table{{Path: "/"}}},
		{Container: volume.Container{ID: "unreadable"}},
		{Container: volume.Container{ID: "never read"}},
	}}
	assert.Equal(t, []string{"new", "unreadable"}, pod.ContainersRead([]string{"unreadable", "ended"}))
}
