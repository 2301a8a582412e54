package pause

import (
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/sys/statefile"
)

// Switch is a node's emergency stop. It is a file in the state directory, so it
// holds for every monitor on the node and outlasts their restarts.
type Switch struct {
	StateDir string
}

func (s Switch) path() string { return filepath.Join(s.StateDir, "paused") }

// On reports whether repairs are stopped.
func (s Switch) On() bool {
	_, exists := statefile.Modified(s.path()) // and so a stop outlasts the removal of its directory
	return exists
}

// Set stops repairs, or lets them go on.
func (s Switch) Set(on bool) error {
	if on {
		return os.WriteFile(s.path(), nil, 0o600)
	}
	return statefile.Remove(s.path())
}
