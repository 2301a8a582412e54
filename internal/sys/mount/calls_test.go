package mount

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func mounted(t *testing.T) string {
	sandbox.Need(t)
	dir, err := os.MkdirTemp("", "mount")
	require.NoError(t, err)
	require.NoError(t, unix.Mount("test", dir, "tmpfs", 0, ""))
	return dir
}

func TestStatTellsAMountFromADirectory(t *testing.T) {
	dir := mounted(t)
	require.NoError(t, os.Mkdir(dir+"/plain", 0o755))
	require.NoError(t, os.Mkdir(dir+"/bound", 0o755))
	require.NoError(t, unix.Mount(dir+"/plain", dir+"/bound", "", unix.MS_BIND, ""))
	for name, want := range map[string]bool{"": true, "/plain": false, "/bound": true, "/absent": false} {
		point, err := Stat(dir + name)
		require.NoError(t, err)
		assert.Equal(t, want, point.Mounted, name)
	}
}

func TestPlaceholderRefusesRootAndHidesNothingFromTheCount(t *testing.T) {
	sandbox.NeedFUSE(t)
	dir := mounted(t) + "/target"
	require.NoError(t, os.Mkdir(dir, 0o755))
	require.NoError(t, os.WriteFile(dir+"/stray", nil, 0o644))
	require.NoError(t, PutPlaceholder(dir, "label"))
	require.ErrorIs(t, os.WriteFile(dir+"/x", nil, 0o644), unix.ENOTCONN)
	files, err := CountHidden(dir)
	require.NoError(t, err)
	assert.Equal(t, 1, files)
	table, err := ReadTable(OwnTable)
	require.NoError(t, err)
	label, _ := table.Pile(dir)[0].Placeholder()
	assert.Equal(t, "label", label)
}

func TestHiddenFilesAreCountedOnEachPathsOwnMountAndNeverInAVolume(t *testing.T) {
	top := mounted(t)
	require.NoError(t, os.Mkdir(top+"/other", 0o755))
	require.NoError(t, os.MkdirAll(top+"/other/mount/decoy", 0o755))
	require.NoError(t, unix.Mount("test", top+"/other", "tmpfs", 0, ""))
	require.NoError(t, os.Symlink(top+"/b", top+"/link"))
	hidden := map[string]int{"/a/deep/mount": 0, "/b/mount": 2, "/other/mount": 3}
	for path, files := range hidden {
		require.NoError(t, os.MkdirAll(top+path, 0o755))
		for _, name := range []string{"/x", "/y", "/z"}[:files] {
			require.NoError(t, os.WriteFile(top+path+name, nil, 0o644))
		}
		require.NoError(t, unix.Mount("test", top+path, "tmpfs", 0, ""))
		require.NoError(t, os.WriteFile(top+path+"/data", nil, 0o644))
	}
	assert.Equal(t, []int{0, 2, 3, 2, 0},
		CountEachHidden([]string{top + "/a/deep/mount", top + "/b/mount", top + "/other/mount", top + "/link/mount", top + "/gone/mount"}))
}

func TestOpenBeneathNeverLeavesTheVolume(t *testing.T) {
	dir := mounted(t)
	require.NoError(t, os.Symlink("/", dir+"/out"))
	root, err := Open(dir)
	require.NoError(t, err)
	defer root.Close()
	for _, path := range []string{"out", "out/etc", "..", "../" + filepath.Base(dir), "/etc"} {
		_, err := OpenBeneath(root, path)
		assert.Error(t, err, path)
	}
}

func TestLinksAreFollowedOnlyUpToARemoteMount(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(root+"/run/fuse/bucket", 0o755))
	require.NoError(t, os.Mkdir(root+"/var", 0o755))
	for link, to := range map[string]string{"/var/run": "../run", "/target": "/var/run/fuse/bucket/dir", "/run/fuse/bucket/dir": "/var", "/loop": "/loop"} {
		require.NoError(t, os.Symlink(to, root+link))
	}
	stacks := []Stack{{Entry: Entry{Path: "/run", Type: "tmpfs"}}, {Entry: Entry{Path: "/run/fuse/bucket", Root: "/", Type: "fuse.s3fs"}}}
	found, ok := Follow(stacks, root, "/target")
	require.True(t, ok)
	assert.Equal(t, Entry{Path: "/run/fuse/bucket", Root: "/dir", Type: "fuse.s3fs"}, found)
	for _, path := range []string{"/var/run", "/loop", "/absent"} {
		_, ok := Follow(stacks, root, path)
		assert.False(t, ok, path)
	}
}

func TestWithinLeavesNoThreadInTheNamespace(t *testing.T) {
	sandbox.Need(t)
	other := exec.Command("sleep", "1h")
	other.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	require.NoError(t, other.Start())
	defer func() { _ = other.Process.Kill(); _ = other.Wait() }()
	path := fmt.Sprintf("/proc/%d/ns/mnt", other.Process.Pid)
	theirs, err := os.Readlink(path)
	require.NoError(t, err)
	ns, err := os.Open(path)
	require.NoError(t, err)
	defer ns.Close()

	for range 50 {
		require.NoError(t, Within(ns, func(Namespace) error {
			now, err := os.Readlink("thread-self/ns/mnt")
			assert.Equal(t, theirs, now)
			return err
		}))
	}
	require.Eventually(t, func() bool {
		links, _ := filepath.Glob("/proc/self/task/*/ns/mnt")
		return !slices.ContainsFunc(links, func(link string) bool { now, _ := os.Readlink(link); return now == theirs })
	}, time.Minute, time.Millisecond)
}
