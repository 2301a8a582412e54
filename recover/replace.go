package recover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// reachable lets the probe go first through another volume, where a lookup may hang.
func (a *attempt) reachable(ctx context.Context, bind registry.Bind) error {
	if !bind.Enclosed || len(bind.Container.PIDs) == 0 {
		return nil
	}
	result := a.lease.Probe(ctx, watcher.Target{PID: bind.Container.PIDs[0], Path: filepath.Dir(bind.Path)})
	if result.Reason == "" || result.Reason == event.AccessDenied {
		return nil
	}
	return fmt.Errorf("the volume above it is %s", result.Reason)
}

// replace swaps one bind. With resumed, it may be half swapped already.
func (a *attempt) replace(ctx context.Context, bind registry.Bind, resumed bool) (old *os.File, err error) {
	site, err := enter(bind)
	if err != nil {
		return nil, err
	}
	defer site.close()
	s, err := a.assemble(ctx, bind)
	if err != nil {
		return nil, err
	}
	defer s.close()
	extra := 0
	if resumed {
		extra = site.layers(bind.Path) - bind.Layers
	}

	err = site.within(func(ns mount.Namespace) (err error) {
		if s.parent, err = mount.OpenBeneath(site.root, filepath.Dir(bind.Path)); err != nil {
			return err
		}
		defer s.parent.Close()
		if err := ctx.Err(); err != nil { // a lookup above outlasted the attempt
			return err
		}
		if !resumed {
			point, err := mount.Stat(ns.PathOf(s.parent) + "/" + s.name)
			if err != nil || !point.Mounted || (point.Device != bind.Device && point.Device != 0) {
				return errors.Join(errBindGone, err)
			}
		}
		if extra > 0 { // the crash came with the new mount beneath the old
			top, _ := mount.OpenBeneath(s.parent, s.name)
			if s.held.keep(top); s.detach(ns) != nil {
				return errBindGone
			}
		}
		old, err = s.do(ns)
		return err
	})
	if errors.Is(err, unix.ENOENT) && !site.alive() {
		return nil, errBindGone
	}
	return old, err
}
