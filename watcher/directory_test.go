package watcher

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// dirWatch is a running watcher, with what it has given.
type dirWatch struct {
	t *testing.T
	// busy holds up the receiver of hints while it is locked.
	busy sync.Mutex

	mu     sync.Mutex
	hints  []Hint
	events []event.Event
}

func startDirWatch(t *testing.T, interval time.Duration, dirs ...string) *dirWatch {
	t.Helper()
	w := &dirWatch{t: t}
	before := goleak.IgnoreCurrent()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	events := func(e event.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	}
	running.Go(func() {
		Run(ctx, Options{Dirs: dirs, PollInterval: interval, Events: events}, func(h Hint) {
			w.busy.Lock()
			defer w.busy.Unlock()
			w.mu.Lock()
			defer w.mu.Unlock()
			w.hints = append(w.hints, h)
		})
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
		goleak.VerifyNone(t, before)
	})
	w.await(Poll, "")
	return w
}

// await waits for a hint, and forgets it and all before it.
func (w *dirWatch) await(kind HintKind, path string) {
	w.t.Helper()
	require.Eventually(w.t, func() bool { return w.take(kind, path) }, 20*time.Second, time.Millisecond, "no hint of kind %d for %q", kind, path)
}

func (w *dirWatch) take(kind HintKind, path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.IndexFunc(w.hints, func(h Hint) bool { return h.Kind == kind && h.Path == path })
	w.hints = w.hints[i+1:]
	return i >= 0
}

// awaitWatched waits until a write to file gives a hint for path.
func (w *dirWatch) awaitWatched(file, path string) {
	w.t.Helper()
	require.Eventually(w.t, func() bool {
		return os.WriteFile(file, []byte("x"), 0o600) == nil && w.take(PathChanged, path)
	}, 20*time.Second, time.Millisecond, "no hint for %q", path)
}

func (w *dirWatch) awaitEvents(n int) []event.Event {
	w.t.Helper()
	var events []event.Event
	require.EventuallyWithT(w.t, func(t *assert.CollectT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		events = slices.Clone(w.events)
		assert.Len(t, events, n)
	}, 20*time.Second, time.Millisecond)
	return events
}

// bindInDir binds a socket, by a relative name since the directory's may be too long.
func bindInDir(t *testing.T, dir, name string) {
	t.Helper()
	t.Chdir(dir)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	require.NoError(t, err)
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
}

func TestEachChangeOfASocketGivesAHint(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, path string){
		"removed":      func(t *testing.T, path string) { require.NoError(t, os.Remove(path)) },
		"renamed away": func(t *testing.T, path string) { require.NoError(t, os.Rename(path, path+".old")) },
		"mode changed": func(t *testing.T, path string) { require.NoError(t, os.Chmod(path, 0o600)) },
		"replaced": func(t *testing.T, path string) {
			other := t.TempDir()
			bindInDir(t, other, "new")
			require.NoError(t, os.Rename(filepath.Join(other, "new"), path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "a.sock")
			w := startDirWatch(t, time.Hour, dir)
			bindInDir(t, dir, "a.sock")
			w.await(PathChanged, path)
			change(t, path)
			w.await(PathChanged, path)
		})
	}
}

func TestLateDirectoryIsWatched(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b", "c")
	w := startDirWatch(t, time.Hour, dir)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	w.await(PathChanged, dir)
	w.awaitWatched(dir+"/x", dir+"/x")
	w.awaitEvents(0)
}

func TestDirectoryMadeAgainIsWatched(t *testing.T) {
	for name, remove := range map[string]func(parent string) error{
		"removed":        func(parent string) error { return os.RemoveAll(parent + "/dir") },
		"parent removed": os.RemoveAll,
		"parent renamed": func(parent string) error {
			if err := os.Rename(parent, parent+".old"); err != nil {
				return err
			}
			return os.RemoveAll(parent + ".old")
		},
	} {
		t.Run(name, func(t *testing.T) {
			parent := filepath.Join(t.TempDir(), "parent")
			dir := parent + "/dir"
			require.NoError(t, os.MkdirAll(dir, 0o755))
			w := startDirWatch(t, time.Hour, dir)
			for _, file := range []string{"a", "b", "c", "d", "e"} {
				bindInDir(t, dir, "pin.sock") // keeps the kernel from reporting the directory's own end
				require.NoError(t, remove(parent))
				require.NoError(t, os.MkdirAll(dir, 0o755))
				w.awaitWatched(dir+"/"+file, dir+"/"+file)
			}
			w.awaitEvents(0)
		})
	}
}

func TestLinkedDirectoryIsFollowedWhenTheLinkChanges(t *testing.T) {
	root, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	dir := root + "/link"
	require.NoError(t, os.Symlink(first, dir))
	w := startDirWatch(t, time.Hour, dir)
	w.awaitWatched(first+"/a", dir+"/a")

	require.NoError(t, os.Symlink("../"+filepath.Base(second), dir+".new"))
	require.NoError(t, os.Rename(dir+".new", dir))
	w.await(PathChanged, dir)
	w.awaitWatched(second+"/b", dir+"/b")
}

func TestEachSpellingOfADirectoryGetsItsHint(t *testing.T) {
	dir, alias := t.TempDir(), t.TempDir()+"/alias"
	require.NoError(t, os.Symlink(dir, alias))
	w := startDirWatch(t, time.Hour, dir, alias)
	w.awaitWatched(dir+"/a", dir+"/a")
	w.awaitWatched(dir+"/b", alias+"/b")
}

func TestTargetOfALinkInTheDirectoryIsWatched(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()+"/late"
	require.NoError(t, os.Symlink("loop", dir+"/loop"))
	w := startDirWatch(t, time.Hour, dir)
	require.NoError(t, os.Symlink(elsewhere+"/real", dir+"/a.sock"))
	w.await(PathChanged, dir) // the watches are set afresh
	require.NoError(t, os.Mkdir(elsewhere, 0o755))
	w.await(PathChanged, dir)
	bindInDir(t, elsewhere, "real")
	w.await(PathChanged, dir+"/a.sock")
}

func TestConfigMapSwapGivesAHintForTheFile(t *testing.T) {
	dir := t.TempDir()
	publish := func(version string) {
		require.NoError(t, os.Mkdir(dir+"/"+version, 0o755))
		require.NoError(t, os.WriteFile(dir+"/"+version+"/config.yaml", nil, 0o600))
		require.NoError(t, os.Symlink(version, dir+"/..data_tmp"))
		require.NoError(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
	}
	publish("..1")
	require.NoError(t, os.Symlink("..data/config.yaml", dir+"/config.yaml"))
	w := startDirWatch(t, time.Hour, dir)
	publish("..2")
	w.await(PathChanged, dir) // which stands for each of its entries
	w.awaitWatched(dir+"/..2/config.yaml", dir+"/config.yaml")
}

func TestFileWrittenInPlaceGivesAHint(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("config.yaml", nil, 0o600))
	startDirWatch(t, time.Hour, ".").awaitWatched("config.yaml", "config.yaml")
}

func TestNeighboursAndSubdirectoriesGiveNoHint(t *testing.T) {
	root := t.TempDir()
	dir := root + "/dir"
	require.NoError(t, os.MkdirAll(dir+"/sub", 0o755))
	w := startDirWatch(t, time.Hour, dir)
	require.NoError(t, os.Mkdir(root+"/neighbour", 0o755))
	require.NoError(t, os.Mkdir(dir+"/sub/deep", 0o755))
	require.NoError(t, os.Mkdir(dir+"/last", 0o755))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		assert.Equal(t, []Hint{{Kind: PathChanged, Path: dir + "/last"}}, w.hints)
	}, 20*time.Second, time.Millisecond)
}
