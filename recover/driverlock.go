package recover

import (
	"errors"
	"net/url"
	"path/filepath"
	"sync"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// driverLocks allows one healer for a driver on a node. A lock is held while
// any of the driver's volumes is being repaired or, once claimed, for good.
type driverLocks struct {
	stateDir string

	mu    sync.Mutex
	locks map[string]*driverLock
}

type driverLock struct {
	held    *statefile.Lock // nil while it is not held
	users   int
	claimed bool
}

func (d *driverLocks) get(driver string) *driverLock {
	if d.locks == nil {
		d.locks = map[string]*driverLock{}
	}
	if d.locks[driver] == nil {
		d.locks[driver] = &driverLock{}
	}
	return d.locks[driver]
}

func (d *driverLocks) claim(driver string) {
	d.mu.Lock()
	d.get(driver).claimed = true
	d.mu.Unlock()
	if release, err := d.acquire(driver); err == nil { // or else at the first repair
		release()
	}
}

func (d *driverLocks) acquire(driver string) (release func(), err error) {
	if d.stateDir == "" {
		return func() {}, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	lock := d.get(driver)
	if lock.held == nil {
		lock.held, err = statefile.TryLock(filepath.Join(d.stateDir, "locks", url.PathEscape(driver)+".lock"))
	} else {
		err = lock.held.Renew()
	}
	if errors.Is(err, statefile.ErrLocked) {
		return nil, skipf(event.OtherHealer, "another monitor on this node repairs driver %s", driver)
	} else if err != nil {
		return nil, err
	}
	lock.users++
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if lock.users--; lock.users == 0 && !lock.claimed {
			lock.held.Unlock()
			lock.held = nil
		}
	}, nil
}

func (d *driverLocks) releaseAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, lock := range d.locks {
		if lock.held != nil {
			lock.held.Unlock()
		}
	}
	d.locks = nil
}
