package requests

import (
	"context"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
)

// driverLife is the longest that one reading of a CSIDriver is shared.
const driverLife = time.Second

// DriverReads lets volumes that fail together share a reading of their CSIDriver. A volume gets none that began
// before its outage, so it learns nothing older than an immediate repair would have. The zero value is ready for use.
type DriverReads struct {
	mu     sync.Mutex
	latest map[string]*driverRead
}

type driverRead struct {
	began time.Time
	done  chan struct{}
	spec  storagev1.CSIDriverSpec
	err   error
}

// share returns a reading that began after since, or else calls read. So it always does if d is nil.
func (d *DriverReads) share(ctx context.Context, name string, since time.Time, read func() (storagev1.CSIDriverSpec, error)) (storagev1.CSIDriverSpec, error) {
	if d == nil {
		return read()
	}
	d.mu.Lock()
	r := d.latest[name]
	if r == nil || !r.began.After(since) || time.Since(r.began) > driverLife {
		r = &driverRead{began: time.Now(), done: make(chan struct{})}
		if d.latest == nil {
			d.latest = map[string]*driverRead{}
		}
		d.latest[name] = r
		d.mu.Unlock()
		defer close(r.done)
		r.spec, r.err = read()
		return r.spec, r.err
	}
	d.mu.Unlock()
	select {
	case <-ctx.Done():
		return storagev1.CSIDriverSpec{}, context.Cause(ctx)
	case <-r.done:
	}
	if r.err != nil { // perhaps only its own attempt was cancelled
		return read()
	}
	return r.spec, nil
}
