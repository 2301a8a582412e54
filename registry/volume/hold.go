package volume

import "github.com/csi-medic/csi-medic/watcher/event"

// HoldState says whether a volume's applications are kept from the errors of a dead FUSE daemon.
type HoldState string

// The states of a hold. The zero value is that of a volume for which none is configured.
const (
	// Held says that the daemon lives, and that its connection would outlive it.
	Held HoldState = "Held"
	// Waiting says that the daemon has died, and that applications wait for the repair.
	Waiting HoldState = "Waiting"
	// NotHeld says that applications get errors when the daemon is dead. Hold.Cause says why.
	NotHeld HoldState = "NotHeld"
)

// Hold is how the holding of a volume's FUSE connections stands. Of several, it describes the worst.
type Hold struct {
	State  HoldState   `json:"state"`
	Cause  event.Cause `json:"cause,omitempty"`
	Detail string      `json:"detail,omitempty"`
	// Serving counts the connections of dead daemons that are answered from the volume's present mount.
	Serving int `json:"serving,omitempty"`
}
