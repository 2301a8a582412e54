package driver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/test/filesystem"
)

// The keys of volume_context that give a FUSE volume the habits of some real drivers.
const (
	// KeySubdirectory is a directory of the volume that is bound over its root, as ceph-csi does for a snapshot.
	KeySubdirectory = "subdirectory"
	// KeyElsewhere is where the volume is mounted. The path becomes a link to it, or to its KeySubdirectory.
	KeyElsewhere = "elsewhere"
	// KeyOwner is the number of the only user who may use the mount.
	KeyOwner = "owner"
	// KeyPermissions, if "true", has the kernel check owners and modes.
	KeyPermissions = "permissions"
)

// arrange mounts p as its volume_context and the call's faults say.
func (s *nodeServer) arrange(ctx context.Context, p placement) error {
	if p.bindFrom != "" {
		if has(ctx, BindBlindly) {
			return bindDirectory(p.bindFrom, p.path)
		}
		return s.mount(ctx, p)
	}
	for kind, step := range map[Kind]filesystem.Step{MountLate: filesystem.BeforeMount, ServeLate: filesystem.BeforeServe} {
		if fault, late := faultOf(ctx, kind); late {
			p.hold, p.holdFor = step, fault.Delay
		}
	}
	path, elsewhere, subdirectory := p.path, p.context[KeyElsewhere], p.context[KeySubdirectory]
	if elsewhere != "" {
		p.path = elsewhere
	}
	switch err := s.mount(ctx, p); {
	case err != nil:
		return err
	case elsewhere != "":
		return os.Symlink(filepath.Join(elsewhere, subdirectory), path)
	case subdirectory != "":
		return bindDirectory(filepath.Join(path, subdirectory), path)
	default:
		return nil
	}
}

func bindDirectory(source, path string) error {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	if err := unix.Mount(source, path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("binding %s on %s: %w", source, path, err)
	}
	return nil
}
