package monitor

import (
	"os"
	"path/filepath"

	"github.com/csi-medic/csi-medic/internal/statefile"
)

// Pause is a node's emergency stop. It is a file in the state directory, so it
// holds for every monitor on the node and outlasts their restarts.
type Pause struct {
	StateDir string
}

func (p Pause) path() string { return filepath.Join(p.StateDir, "paused") }

// On reports whether repairs are stopped.
func (p Pause) On() bool { return statefile.Exists(p.path()) }

// Set stops repairs, or lets them go on.
func (p Pause) Set(on bool) error {
	if on {
		return os.WriteFile(p.path(), nil, 0o600)
	}
	return statefile.Remove(p.path())
}
