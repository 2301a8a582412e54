package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// The directories that Options takes if it names none.
const (
	DefaultKubeletDir = "/var/lib/kubelet"
	DefaultStateDir   = "/run/csi-medic"
)

// Options configures a Monitor. Only Endpoint is required.
type Options struct {
	// Endpoint is where the driver's gRPC server listens, as a path or a unix://
	// address. The monitor asks for the driver's name there, and repairs through it.
	Endpoint string
	// KubeletDir is kubelet's --root-dir, spelt as kubelet spells it.
	KubeletDir string
	// StateDir carries requests and unfinished repairs across a restart, so it
	// should be a directory of the host. Secrets are stored only if it is on tmpfs.
	StateDir string

	// ReportOnly turns repairs off.
	ReportOnly bool
	// Policy is what the binary reads from its configuration file.
	Policy repair.Policy
	// PollInterval, ProbeTimeout and HangGrace are the binary's flags of those names, with the same defaults.
	PollInterval, ProbeTimeout, HangGrace time.Duration

	// Events receives what the binary would log. If it is nil, they go to slog's default logger.
	// They come in order, and nothing waits for them: past a backlog they are dropped, and a LogLinesLost counts them.
	Events event.Sink
}

// complete fills in the defaults, checks the options, and makes the state directory.
func (o *Options) complete() error {
	o.KubeletDir, o.StateDir = cmp.Or(o.KubeletDir, DefaultKubeletDir), cmp.Or(o.StateDir, DefaultStateDir)
	if o.Events == nil {
		o.Events = logEvent
	}
	if path := strings.TrimPrefix(o.Endpoint, "unix://"); path == "" || strings.Contains(path, "://") {
		return fmt.Errorf("the endpoint %q is neither a path nor a unix:// address", o.Endpoint)
	}
	if min(o.PollInterval, o.ProbeTimeout, o.HangGrace) < 0 {
		return errors.New("PollInterval, ProbeTimeout and HangGrace must not be negative")
	}
	if err := o.Policy.Validate(); err != nil {
		return fmt.Errorf("the policy: %w", err)
	}
	if err := registry.CheckKubeletDir(o.KubeletDir); err != nil {
		return fmt.Errorf("kubelet's directory: %w", err)
	}
	if err := os.MkdirAll(o.StateDir, 0o700); err != nil {
		return fmt.Errorf("making the state directory: %w", err)
	}
	if err := unix.Access(o.StateDir, unix.W_OK); err != nil {
		return fmt.Errorf("the state directory %s cannot be written to: %w", o.StateDir, err)
	}
	return nil
}

func logEvent(e event.Event) { slog.Info(e.Summary(), "event", event.Name(e), "details", e) }
