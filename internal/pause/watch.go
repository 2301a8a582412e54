package pause

import (
	"context"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/pace"
)

// pollEvery is how soon a monitor that was not told notices the switch. A stop
// does not wait for that, since each decision reads the file.
const pollEvery = 2 * time.Second

// Watch notices when the emergency stop is switched.
type Watch struct {
	Switch Switch
	// Changed is called once for each change. A stop found at the start is one.
	Changed func(on bool)

	mu sync.Mutex // held across Changed, to keep changes in order
	on bool
}

// Poll reads the switch now.
func (w *Watch) Poll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if on := w.Switch.On(); on != w.on {
		w.on = on
		w.Changed(on)
	}
}

// Run polls until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	for w.Poll(); pace.Tick(ctx, pollEvery); {
		w.Poll()
	}
}
