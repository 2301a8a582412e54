package socket

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// tempPath is short, as t.TempDir need not be.
func tempPath(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "socket")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir + "/a.sock"
}

func mustListen(t *testing.T, path string) *Listener {
	t.Helper()
	l, err := Listen(path, Private())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func requireReaches(t *testing.T, path string, l *Listener) {
	t.Helper()
	conn, err := net.Dial("unix", path)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	conn, err = l.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

func TestListenReplacesLeftovers(t *testing.T) {
	for name, leave := range map[string]func(t *testing.T, path string){
		"nothing": func(*testing.T, string) {},
		"dead socket": func(t *testing.T, path string) {
			l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
			require.NoError(t, err)
			l.SetUnlinkOnClose(false)
			require.NoError(t, l.Close())
		},
		"dangling link": func(t *testing.T, path string) { require.NoError(t, os.Symlink("nowhere", path)) },
		"link to a live socket": func(t *testing.T, path string) {
			require.NoError(t, os.Symlink(mustListen(t, tempPath(t)).Addr().String(), path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			leave(t, path)
			require.NoError(t, Check(path))
			l := mustListen(t, path)
			requireReaches(t, path, l)
			require.NoError(t, l.Close())
			left, err := os.ReadDir(filepath.Dir(path))
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func TestListenSaysWhyItCannot(t *testing.T) {
	live, file := tempPath(t), tempPath(t)
	mustListen(t, live)
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for path, want := range map[string]string{
		live:                            "another process listens",
		file:                            "other than a socket",
		file + "/a.sock":                "not a directory",
		tempPath(t) + "/a.sock":         "directory is missing",
		file + strings.Repeat("a", 100): "may have 107",
	} {
		_, err := Listen(path, Private())
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, path)
		assert.ErrorContains(t, Check(path), want)
	}
	assert.FileExists(t, file)
}

func TestLongestPathWorks(t *testing.T) {
	dir := tempPath(t)
	dir += strings.Repeat("d", maxPath-len(dir)-len("/a"))
	require.NoError(t, os.Mkdir(dir, 0o700))
	requireReaches(t, dir+"/a", mustListen(t, dir+"/a"))
}

func TestSocketHasTheAccessAskedFor(t *testing.T) {
	path, access := tempPath(t), Private()
	access.Mode = 0o666
	l, err := Listen(path, access)
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Close()) }()
	current := func() Access {
		file, err := os.Lstat(path)
		require.NoError(t, err)
		return AccessOf(file)
	}
	assert.Equal(t, access, current())
	require.NoError(t, l.SetAccess(Private()))
	assert.Equal(t, Private(), current())

	other := Access{Mode: 0o660, UID: 1234, GID: 5678}
	if err := l.SetAccess(other); err != nil {
		t.Skipf("files cannot be given away here: %v", err)
	}
	assert.Equal(t, other, current())
}

func TestSuccessorsSocketIsLeftAlone(t *testing.T) {
	path := tempPath(t)
	old := mustListen(t, path)
	require.NoError(t, os.Remove(path))
	successor := mustListen(t, path)
	assert.False(t, old.InPlace())
	assert.ErrorIs(t, old.SetAccess(Access{}), errInUse)
	require.NoError(t, old.LeaveLink("nowhere"))
	require.NoError(t, old.Close())
	requireReaches(t, path, successor)
}

func TestClosedListenerIsNotInPlaceOfItsSuccessor(t *testing.T) {
	path := tempPath(t)
	old := mustListen(t, path)
	require.NoError(t, old.Close())
	successor := mustListen(t, path) // on ext4, with the same inode number
	assert.False(t, old.InPlace())
	require.NoError(t, old.LeaveLink("nowhere"))
	requireReaches(t, path, successor)
}

func TestLinkOutlivesTheListener(t *testing.T) {
	path, target := tempPath(t), tempPath(t)
	l, behind := mustListen(t, path), mustListen(t, target)
	require.NoError(t, l.LeaveLink(target))
	require.NoError(t, l.Close())
	requireReaches(t, path, behind)
}

func TestOneOfManyGetsAFreePath(t *testing.T) {
	path := tempPath(t)
	var racers sync.WaitGroup
	var winners atomic.Int32
	for range 16 {
		racers.Go(func() {
			l, err := Listen(path, Private())
			if err != nil {
				assert.ErrorIs(t, err, errInUse)
				return
			}
			winners.Add(1)
			t.Cleanup(func() { assert.NoError(t, l.Close()) })
		})
	}
	racers.Wait()
	assert.EqualValues(t, 1, winners.Load())
}
