package afterrepair

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/internal/sys/statefile"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const ledgerVersion = 1

// ledger is what has been done to the node's pods, by UID. It is kept in the state directory, so
// that no other monitor, and no later one, repeats an act, exceeds a rate or leaves a restart half done.
type ledger map[string]podRecord

type podRecord struct {
	// Rejected is the error that has been reported for its annotation.
	Rejected string `json:"rejected,omitempty"`
	// Acts holds the last for each container, by name.
	Acts map[string]act `json:"acts,omitempty"`
}

type phase string

const (
	signaled phase = "signaled"
	stopping phase = "stopping"
	stopped  phase = "stopped"
)

// act is a signal or a restart.
type act struct {
	Phase   phase        `json:"phase"`
	Process proc.Member  `json:"process"`
	Subject event.Volume `json:"subject"`
	// Repairs has the Holder.Replaced of each target path that this container has had an act for.
	Repairs map[string]time.Time `json:"repairs"`
	Began   time.Time            `json:"began"`
	// Ends is when a container that is stopping will be killed, and in another phase when the act was complete.
	Ends time.Time `json:"ends"`
}

func (l ledger) set(uid, container string, a act) {
	record := l[uid]
	if record.Acts == nil {
		record.Acts = map[string]act{}
	}
	record.Acts[container] = a
	l[uid] = record
}

// lastRestart returns when the latest restart on the node began.
func (l ledger) lastRestart() (last time.Time) {
	for _, record := range l {
		for _, a := range record.Acts {
			if a.Phase != signaled && a.Began.After(last) {
				last = a.Began
			}
		}
	}
	return last
}

// beingStopped returns the names of the containers whose restart is under way.
func (r podRecord) beingStopped() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Acts)), func(name string) bool { return r.Acts[name].Phase != stopping })
}

// ledgerFile is the ledger's place. Whoever writes it holds its lock from before the reading.
type ledgerFile struct{ stateDir string }

func (f ledgerFile) path() string { return filepath.Join(f.stateDir, "after-repair", "pods.json") }

func (f ledgerFile) lock() (unlock func(), err error) {
	held, err := statefile.TryLock(filepath.Join(filepath.Dir(f.path()), "lock"))
	if err != nil {
		return nil, err
	}
	return held.Unlock, nil
}

func (f ledgerFile) read() (ledger, error) {
	l, err := statefile.Read[ledger](f.path(), ledgerVersion)
	if l == nil {
		l = ledger{}
	}
	return l, err
}

func (f ledgerFile) write(l ledger) error {
	if len(l) == 0 {
		return statefile.Remove(f.path())
	}
	return statefile.Write(f.path(), ledgerVersion, l)
}
