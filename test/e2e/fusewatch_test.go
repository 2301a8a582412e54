package e2e

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/test/node"
	"github.com/csi-medic/csi-medic/test/sandbox"
	"github.com/csi-medic/csi-medic/watcher"
)

// Not parallel: another test's daemon that exits at the same moment would explain the close.
func TestCloseByADaemonThatLivesOnIsNoticed(t *testing.T) {
	sandbox.NeedFUSE(t)
	for name, beforeWatching := range map[string]bool{"known from the start": true, "not yet known": false} {
		t.Run(name, func(t *testing.T) {
			dir := node.New(t).HostPath()
			var device *os.File
			mountIt := func() {
				var err error
				device, err = os.OpenFile("/dev/fuse", os.O_RDWR, 0)
				require.NoError(t, err)
				require.NoError(t, unix.Mount("ours", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device.Fd())))
			}
			if beforeWatching {
				mountIt()
			}
			var mu sync.Mutex
			var hints []watcher.Hint
			hinted := func(holds func(watcher.Hint) bool) func() bool {
				return func() bool { mu.Lock(); defer mu.Unlock(); return slices.ContainsFunc(hints, holds) }
			}
			var watching sync.WaitGroup
			t.Cleanup(watching.Wait)
			watching.Go(func() {
				watcher.Run(t.Context(), watcher.Options{Mounts: true, PollInterval: time.Hour}, func(h watcher.Hint) {
					mu.Lock()
					defer mu.Unlock()
					hints = append(hints, h)
				})
			})
			node.Eventually(t, "the watches are set", hinted(func(h watcher.Hint) bool { return h.Kind == watcher.Poll }))
			if !beforeWatching {
				mountIt()
			}
			table, err := mount.ReadTable(mount.OwnTable)
			require.NoError(t, err)

			require.NoError(t, device.Close())
			node.Eventually(t, "a hint about the filesystem", hinted(func(h watcher.Hint) bool {
				return h.Kind == watcher.FUSEClosed && h.Concerns(table.Pile(dir)[0].Device)
			}))
		})
	}
}
