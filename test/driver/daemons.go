package driver

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/filesystem"
)

// daemons starts the driver's FUSE daemons and knows those that live.
type daemons struct {
	config  Config
	testbed string

	mu   sync.Mutex
	live []filesystem.Daemon

	// starting guards backends, and is held until a daemon that has got its faults from there is listed as live.
	starting sync.RWMutex
	backends map[string]filesystem.Faults // by volume ID
}

func (d *daemons) setBackend(volumeID string, faults filesystem.Faults) {
	d.starting.Lock()
	defer d.starting.Unlock()
	if d.backends == nil {
		d.backends = map[string]filesystem.Faults{}
	}
	d.backends[volumeID] = faults
}

func (d *daemons) start(p placement) error {
	backing := d.config.Backing(p.volumeID)
	if err := os.MkdirAll(backing, 0o777); err != nil {
		return fmt.Errorf("making the backing directory of %s: %w", p.volumeID, err)
	}
	d.starting.RLock()
	defer d.starting.RUnlock()
	owner, _ := strconv.Atoi(p.context[KeyOwner])
	daemon, ended, err := filesystem.Start(d.testbed, filesystem.Config{
		Backing: backing, Path: p.path, ReadOnly: p.readOnly, IDMap: p.context[KeyIDMap] == "true",
		Permissions: p.context[KeyPermissions] == "true", Owner: owner, OwnPIDs: p.context[KeyOwnPIDs] == "true",
		Habit: filesystem.Habit(p.context[KeyHabit]), Faults: d.backends[p.volumeID], Hold: p.hold, HoldFor: p.holdFor,
		Socket: filepath.Join(d.config.Dir, "fuse", rand.Text()[:10]),
	})
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.live = append(d.live, daemon)
	go func() {
		<-ended
		_ = os.Remove(daemon.Socket)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.live = slices.DeleteFunc(d.live, func(other filesystem.Daemon) bool { return other.Socket == daemon.Socket })
	}()
	return nil
}

func (d *daemons) of(volumeID string) []filesystem.Daemon {
	backing := d.config.Backing(volumeID)
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(d.live), func(daemon filesystem.Daemon) bool {
		return volumeID != "" && daemon.Backing != backing || hasEnded(daemon.PID)
	})
}

// hasEnded asks the kernel, which knows before the goroutine that waits does.
func hasEnded(child int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, child, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}
