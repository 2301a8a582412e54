package statefile

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keep returns a kept directory. Each of its reports must be received.
func keep(t *testing.T) (dir string, reports chan string) {
	dir, reports = filepath.Join(t.TempDir(), "state"), make(chan string, 10)
	require.NoError(t, os.Mkdir(dir, 0o700))
	k := Keep(dir)
	ctx, stop := context.WithCancel(t.Context())
	go k.Run(ctx, func(text string) { reports <- text })
	t.Cleanup(func() {
		stop()
		synctest.Wait()
		k.Close()
		assert.Empty(t, reports)
	})
	return dir, reports
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	got, err := Read[string](path, 1)
	require.NoError(t, err)
	assert.Equal(t, want, got, path)
}

func TestFilesAndLocksOutlastTheirDirectory(t *testing.T) {
	for name, gone := range map[string][]string{"removed": {"."}, "emptied": {"a", "locks", "stamp"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, reports := keep(t)
				require.NoError(t, Write(dir+"/a/written.json", 1, "old"))
				require.NoError(t, Write(dir+"/a/written.json", 1, "new"))
				require.NoError(t, os.WriteFile(dir+"/a/read.json", []byte(`{"version":1,"data":"earlier run"}`), 0o600))
				holds(t, dir+"/a/read.json", "earlier run")
				require.NoError(t, Write(dir+"/a/done.json", 1, "done"))
				require.NoError(t, WriteText(dir+"/stamp", nil))
				stamped, _ := Modified(dir + "/stamp")
				lock, err := TryLock(dir + "/locks/driver")
				require.NoError(t, err)
				defer lock.Unlock()

				for range 2 {
					for _, name := range gone {
						require.NoError(t, os.RemoveAll(filepath.Join(dir, name)))
					}
					holds(t, dir+"/a/written.json", "new") // from memory
					require.NoError(t, Remove(dir+"/a/done.json"))

					assert.Contains(t, <-reports, "made again")
					files, _ := List(dir + "/a")
					assert.Equal(t, []string{dir + "/a/read.json", dir + "/a/written.json"}, files)
					holds(t, dir+"/a/written.json", "new")
					again, err := os.Stat(dir + "/stamp")
					require.NoError(t, err)
					assert.Equal(t, stamped, again.ModTime())
					assert.EqualValues(t, 0o600, again.Mode())
					_, err = TryLock(dir + "/locks/driver")
					assert.ErrorIs(t, err, ErrLocked)
				}
			})
		})
	}
}

func TestWhatOthersRemovedOrReplacedDoesNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, reports := keep(t)
		for _, name := range []string{"/a/removed.json", "/a/replaced.json", "/a/kept.json"} {
			require.NoError(t, Write(dir+name, 1, "ours"))
		}
		require.NoError(t, os.Remove(dir+"/a/removed.json"))
		require.NoError(t, replace(dir+"/a/replaced.json", []byte("theirs")))
		require.NoError(t, os.Chtimes(dir+"/a", time.Time{}, time.Now())) // no real time passes in here
		holds(t, dir+"/a/removed.json", "")
		time.Sleep(time.Minute)
		assert.Empty(t, reports)

		require.NoError(t, os.RemoveAll(dir))
		<-reports
		files, _ := List(dir + "/a")
		assert.Equal(t, []string{dir + "/a/kept.json"}, files)
	})
}

func TestLockWhoseFileWasRemovedYieldsToAQuickerOne(t *testing.T) {
	path := t.TempDir() + "/locks/a"
	first, err := TryLock(path)
	require.NoError(t, err)
	defer first.Unlock()
	require.NoError(t, first.Renew())
	require.NoError(t, os.Remove(path))
	second, err := TryLock(path)
	require.NoError(t, err)
	require.ErrorIs(t, first.Renew(), ErrLocked)
	second.Unlock()
	require.NoError(t, first.Renew())
}
