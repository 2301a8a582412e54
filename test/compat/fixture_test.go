package compat

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/node"
)

// fixture is a directory with what a killed monitor left: a file of each kind, and a list of the host's mounts.
type fixture string

func fixtureOf(name string) fixture { return fixture(filepath.Join("testdata/state", name)) }

func (f fixture) mountsFile() string { return filepath.Join(string(f), "mounts.txt") }

func stateFiles(t *testing.T, dir, kind string) []string {
	files, err := fs.Glob(os.DirFS(dir), kind+"/*.json")
	require.NoError(t, err)
	return files
}

func copyState(t *testing.T, fromDir, toDir string, from, to names) {
	for _, kind := range []string{"requests", "repairs", "containers"} {
		files := stateFiles(t, fromDir, kind)
		require.Len(t, files, 1, kind)
		write(t, filepath.Join(toDir, files[0]), rename(t, read(t, filepath.Join(fromDir, files[0])), from, to))
	}
}

// store keeps the state of a workload whose monitor has been killed.
func (f fixture) store(w *workload) {
	require.NoError(w.t, os.RemoveAll(string(f)))
	copyState(w.t, w.StateDir, string(f), w.names(), storedNames)
	write(w.t, f.mountsFile(), rename(w.t, strings.Join(w.Mounts().Shape(), "\n")+"\n", w.names(), storedNames))
}

// restore gives a workload the files, and detaches the mounts that the killed monitor had detached.
func (f fixture) restore(w *workload) {
	copyState(w.t, string(f), w.StateDir, storedNames, w.names())
	left := strings.Split(strings.TrimSpace(rename(w.t, read(w.t, f.mountsFile()), storedNames, w.names())), "\n")
	for _, m := range w.Mounts() {
		if !slices.Contains(left, node.Table{m}.Shape()[0]) {
			require.NoError(w.t, unix.Unmount(m.Mountpoint, unix.MNT_DETACH))
		}
	}
	require.ElementsMatch(w.t, left, w.Mounts().Shape())
}

// dropNestedMount does what the kernel does at the first lookup that reaches a
// dead daemon. From then on only the file in containers/ knows of that mount.
func (w *workload) dropNestedMount() {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", w.container.PID()))
	require.NoError(w.t, err)
	defer namespace.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)); err != nil {
			result <- err
			return
		}
		result <- unix.Unmount("/data/cache", unix.MNT_DETACH)
	}()
	require.NoError(w.t, <-result)
}
