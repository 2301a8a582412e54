package remount

import (
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

func TestOldMountIsPutBackWhileTheDriverRemovesItsDirectory(t *testing.T) {
	sandbox.Need(t)
	source, m := t.TempDir(), volume.Mount{Path: t.TempDir() + "/mount"}
	require.NoError(t, os.WriteFile(source+"/file", nil, 0o644))
	for i := range 2000 {
		require.NoError(t, os.MkdirAll(m.Path, 0o750))
		old, err := mount.Clone(source)
		require.NoError(t, err)
		var driver sync.WaitGroup
		driver.Go(func() {
			for range i % 20 { // to meet each step in turn
				_, _ = os.Stat(source)
			}
			_ = unix.Rmdir(m.Path)
		})
		runtime.Gosched()
		err = keepMounted(m, old)
		driver.Wait()
		require.NoError(t, err)
		require.FileExists(t, m.Path+"/file")
		require.NoError(t, mount.Detach(m.Path))
	}
}
