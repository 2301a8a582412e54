package socket

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// bind makes a socket that does not listen yet, and returns the function that leaves it dead.
func bind(t *testing.T, path string) (kill func()) {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	file := os.NewFile(uintptr(fd), path)
	t.Cleanup(func() { _ = file.Close() })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}))
	return func() { require.NoError(t, file.Close()) }
}

func requireOnly(t *testing.T, path string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	require.Equal(t, filepath.Base(path), entries[0].Name())
}

func TestStandInTakesOnlyAnEmptyPathOrADeadSocket(t *testing.T) {
	for name, test := range map[string]struct {
		put   func(t *testing.T, path string)
		found Occupant
	}{
		"nothing":                 {func(*testing.T, string) {}, Nothing},
		"dead socket":             {func(t *testing.T, path string) { bind(t, path)() }, Dead},
		"listener":                {func(t *testing.T, path string) { mustListen(t, path) }, Live},
		"between bind and listen": {func(t *testing.T, path string) { bind(t, path) }, Live},
		"file":                    {func(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, nil, 0o600)) }, Obstacle},
		"dangling link":           {func(t *testing.T, path string) { require.NoError(t, os.Symlink("nowhere", path)) }, Obstacle},
		"link to a listener": {func(t *testing.T, path string) {
			require.NoError(t, os.Symlink(mustListen(t, tempPath(t)).Addr().String(), path))
		}, Live},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			test.put(t, path)
			require.Equal(t, test.found, OccupantOf(path))
			require.False(t, HasStandIn(path))
			l, err := ListenAsStandIn(path, Private())
			requireOnly(t, path)
			if test.found == Live || test.found == Obstacle {
				require.Error(t, err)
				assert.Equal(t, test.found, OccupantOf(path))
				assert.False(t, HasStandIn(path))
				return
			}
			require.NoError(t, err)
			assert.True(t, HasStandIn(path))
			assert.NoError(t, l.Close())
			assert.Equal(t, Nothing, OccupantOf(path))
		})
	}
}

func TestSuccessorThatComesBetweenTheTestAndTheRemovalKeepsItsPath(t *testing.T) {
	path := tempPath(t)
	bind(t, path)()
	var successor *Listener
	require.NoError(t, removeIf(path, func(at string) bool {
		dead := OccupantOf(at) == Dead
		if successor == nil {
			successor = mustListen(t, path)
		}
		return dead
	}))
	requireReaches(t, path, successor)
	requireOnly(t, path)
}

func TestStandInCleansUpAfterAKillAtAnyStep(t *testing.T) {
	for name, leave := range map[string]func(t *testing.T, path string){
		"a dead socket was moved aside": func(t *testing.T, path string) { bind(t, filepath.Dir(path)+"/"+asidePrefix(path)+"X")() },
		"its own was bound":             func(t *testing.T, path string) { bind(t, filepath.Dir(path)+"/"+standInPrefix+"X")() },
		"its own had both names": func(t *testing.T, path string) {
			bind(t, path)()
			require.NoError(t, os.Link(path, filepath.Dir(path)+"/"+standInPrefix+"X"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			leave(t, path)
			l, err := ListenAsStandIn(path, Private())
			require.NoError(t, err)
			requireOnly(t, path)
			assert.NoError(t, l.Close())
		})
	}
	t.Run("a successor's was moved aside", func(t *testing.T) {
		path := tempPath(t)
		successor := mustListen(t, path)
		require.NoError(t, os.Rename(path, filepath.Dir(path)+"/"+asidePrefix(path)+"X"))
		_, err := ListenAsStandIn(path, Private())
		require.ErrorIs(t, err, errInUse)
		requireReaches(t, path, successor)
		requireOnly(t, path)
	})
}

func TestOwnerThatGetsToListenIsNeverDisplacedInARace(t *testing.T) {
	path := tempPath(t)
	for range 300 {
		bind(t, path)()
		done := make(chan struct{})
		go func() {
			defer close(done)
			if l, err := ListenAsStandIn(path, Private()); err == nil {
				assert.NoError(t, l.Close())
			}
		}()
		_ = os.Remove(path)
		owner, err := net.Listen("unix", path)
		<-done
		if err == nil {
			require.Equal(t, Live, OccupantOf(path))
			requireOnly(t, path)
			require.NoError(t, owner.Close())
		}
	}
}
