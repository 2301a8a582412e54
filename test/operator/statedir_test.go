package operator

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// filesIn lists the regular files below dir.
func filesIn(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func TestRemovedStateDirectoryIsMadeAgain(t *testing.T) {
	for _, where := range []string{"on the node", "in a container"} {
		t.Run(where, func(t *testing.T) {
			b := newBed(t)
			tmpfs := b.StateDir
			b.StateDir = filepath.Join(tmpfs, "csi-medic")
			require.NoError(t, os.Mkdir(b.StateDir, 0o700))
			flags := []string{"--heal=*"}
			if where == "in a container" { // which keeps its bind of the directory that was removed
				inside := filepath.Join(tmpfs, "inside")
				flags = append(flags, "--state-dir="+inside)
				b.Wrapper = []string{
					sandbox.NeedProgram(t, "unshare"), "--mount", "--propagation=unchanged", "sh", "-c",
					`mount --make-private "$0" && mkdir -p "$0/inside" && mount --bind "$0/csi-medic" "$0/inside" && exec "$@"`, tmpfs,
				}
			}
			first := b.proxy(flags...)
			v, _, c := b.app("")
			b.awaitVolume(v, healthy)
			node.Eventually(t, "the container's checkpoint", func() bool { return len(filesIn(b.StateDir+"/containers")) > 0 })
			first.Stop()
			second := b.proxy(flags...) // which has read the files, and written none
			b.awaitVolume(v, healthy)
			b.exits(0, "pause")
			before := filesIn(b.StateDir)

			require.NoError(t, os.RemoveAll(b.StateDir))
			node.Eventually(t, "a socket for status", func() bool { return len(b.sockets()) == 1 })
			node.AwaitCount[event.StateFailed](second, 1, node.Where(func(e event.StateFailed) bool { return strings.Contains(e.Error, "from memory") }))
			assert.Subset(t, filesIn(b.StateDir), before)
			assert.True(t, b.status().Monitors[0].Paused)
			assert.Len(t, node.All[event.PauseChanged](second), 1)

			second.Kill()
			b.exits(0, "resume")
			third := b.proxy(flags...)
			v.KillDaemon()
			node.Await[event.VolumeRecovered](third)
			assert.True(t, works(c))
		})
	}
}

func TestSecretsAreNotWrittenToTheDiskBeneathAnUnmountedStateDirectory(t *testing.T) {
	b := newBed(t)
	dir, err := os.MkdirTemp("/var/tmp", "csi-medic-test-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var disk unix.Statfs_t
	if require.NoError(t, unix.Statfs(dir, &disk)); disk.Type == unix.TMPFS_MAGIC {
		sandbox.Missing(t, "/var/tmp on a disk")
	}
	require.NoError(t, unix.Mount("state", dir, "tmpfs", 0, ""))
	b.StateDir = dir
	m := b.proxy()
	secret := node.VolumeSpec{PublishSecrets: map[string]string{"password": "hunter2"}}
	b.NewPod(b.driver.NewVolume(secret))

	require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH))
	b.NewPod(b.driver.NewVolume(secret))
	assert.Empty(t, filesIn(dir))
	node.AwaitCount[event.StateFailed](m, 1, node.Where(func(e event.StateFailed) bool { return strings.Contains(e.Error, "cannot be made again yet") }))
	assert.Empty(t, filesIn(dir))

	require.NoError(t, unix.Mount("state", dir, "tmpfs", 0, ""))
	defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
	node.Eventually(t, "the requests that had been stored", func() bool { return len(filesIn(dir+"/requests")) == 1 })
}
