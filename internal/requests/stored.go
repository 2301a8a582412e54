package requests

import (
	"fmt"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// CheckStored fails unless a proxy has recorded the call for each of a volume's mounts. It changes nothing.
func CheckStored(stateDir string, v volume.Volume) error {
	file, err := statefile.Read[recordFile](v.ID.StatePath(stateDir, recordsKind), recordsVersion)
	if err != nil {
		return fmt.Errorf("%w: %w", volume.ErrStateUnusable, err)
	}
	for _, m := range v.Mounts {
		if _, recorded := file.Paths[m.Path]; !recorded {
			return fmt.Errorf("%w: the volume was mounted before the proxy saw its driver's calls", volume.ErrNoRequest)
		}
	}
	return nil
}
