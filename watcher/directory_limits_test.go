package watcher

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// inDirNamespaces runs the calling test again in user and mount namespaces of
// its own, and reports whether this is that run.
func inDirNamespaces(t *testing.T) bool {
	t.Helper()
	const outerKey = "DIRECTORY_TEST_OUTER_USERNS"
	own, err := os.Readlink("/proc/self/ns/user")
	require.NoError(t, err)
	if outer := os.Getenv(outerKey); outer != "" {
		require.NotEqual(t, outer, own)
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), outerKey+"="+own)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWUSER,
		Unshareflags: syscall.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		t.Skipf("user namespaces are not allowed here: %v", err)
	}
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: "+t.Name())
	return false
}

func requireDirDegradedThenRestored(t *testing.T, events []event.Event, dir, advice string) {
	t.Helper()
	require.IsType(t, event.WatchDegraded{}, events[0])
	degraded := events[0].(event.WatchDegraded)
	assert.Equal(t, event.SourceDirectory, degraded.Source)
	assert.Equal(t, dir, degraded.Path)
	assert.Contains(t, degraded.Error, advice)
	assert.Equal(t, event.WatchRestored{Source: event.SourceDirectory, Path: dir}, events[1])
}

func TestUsedUpInotifyLimitsDegradeToPolling(t *testing.T) {
	if !inDirNamespaces(t) {
		return
	}
	for _, limit := range []string{"instances", "watches"} {
		t.Run(limit, func(t *testing.T) {
			file := "/proc/sys/user/max_inotify_" + limit // this user namespace's own
			require.NoError(t, os.WriteFile(file, []byte("0"), 0))
			dir := t.TempDir()
			w := startDirWatch(t, 10*time.Millisecond, dir)
			w.awaitEvents(1)
			w.await(Poll, "")
			w.await(Poll, "")

			require.NoError(t, os.WriteFile(file, []byte("100"), 0))
			requireDirDegradedThenRestored(t, w.awaitEvents(2), dir, "fs.inotify.max_user_"+limit)
			w.awaitWatched(dir+"/a", dir+"/a")
		})
	}
}

func TestQueueOverflowGivesAPollAndIsReported(t *testing.T) {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	require.NoError(t, err)
	queue, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	if queue > 1<<20 {
		t.Skipf("a queue of %d events takes too long to fill", queue)
	}
	dir := t.TempDir()
	files := []string{dir + "/a", dir + "/b"} // in turn, since the kernel merges equal neighbours
	for _, file := range files {
		require.NoError(t, os.WriteFile(file, nil, 0o600))
	}
	w := startDirWatch(t, time.Hour, dir)

	w.busy.Lock()
	const readAhead = 4096 // the most that fsnotify takes from the queue at once
	for i := range queue + 2*readAhead {
		assert.NoError(t, os.Chmod(files[i%2], 0o600))
	}
	w.busy.Unlock()

	requireDirDegradedThenRestored(t, w.awaitEvents(2), dir, "overflow")
	w.await(Poll, "")
	w.awaitWatched(dir+"/c", dir+"/c")
}

func TestDirectoryIsWatchedAfterAMountOverIt(t *testing.T) {
	if !inDirNamespaces(t) {
		return
	}
	dir := t.TempDir()
	w := startDirWatch(t, 10*time.Millisecond, dir)
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
	w.awaitWatched(dir+"/a", dir+"/a")
	require.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH))
	w.awaitWatched(dir+"/b", dir+"/b")
}
