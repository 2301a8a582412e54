package report

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/watcher/event"
)

// Format is a value of --logging-format.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// String implements pflag.Value.
func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "format" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if *f = Format(value); *f != Text && *f != JSON {
		return fmt.Errorf("it is neither %q nor %q", Text, JSON)
	}
	return nil
}

// Log writes each event as one line.
type Log struct {
	node string
	zone atomic.Pointer[string]

	mu       sync.Mutex
	held     []event.Event
	released bool
}

// NewLog sends everything that this process logs, its libraries included,
// through klog in the given format. Call it once, before anything logs.
func NewLog(out io.Writer, format Format, verbosity int, node string) *Log {
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	_ = flags.Set("v", strconv.Itoa(verbosity)) // any integer is accepted
	if format == JSON {
		logger := slog.New(slog.NewJSONHandler(escapingWriter{out}, &slog.HandlerOptions{Level: slog.Level(-verbosity)}))
		klog.SetSlogLogger(logger)
		slog.SetDefault(logger)
	}
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, klog.NewStandardLogger("ERROR").Writer()))
	return &Log{node: node}
}

// SetZone adds the node's zone to every later line.
func (l *Log) SetZone(zone string) { l.zone.Store(&zone) }

// Zone returns what SetZone was given, or "".
func (l *Log) Zone() string {
	if zone := l.zone.Load(); zone != nil {
		return *zone
	}
	return ""
}

// Write is an event.Sink. Events about volumes wait for MonitorStarted, since
// that line tells a reader to forget the outages that came before it.
func (l *Log) Write(e event.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ofVolume := e.(event.OfVolume); ofVolume && !l.released {
		l.held = append(l.held, e)
		return
	}
	l.write(e)
	if _, started := e.(event.MonitorStarted); started {
		l.release()
	}
}

// Release writes the events that wait, for a monitor that ends without having started.
func (l *Log) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release()
}

func (l *Log) release() {
	for _, e := range l.held {
		l.write(e)
	}
	l.held, l.released = nil, true
}

func (l *Log) write(e event.Event) {
	pairs := []any{"event", event.Name(e), "node", l.node}
	if zone := l.Zone(); zone != "" {
		pairs = append(pairs, "zone", zone)
	}
	for key, value := range keysOf(e) {
		pairs = append(pairs, key, value)
	}
	for i, item := range pairs {
		// klog quotes a string, unless it has a newline: that it would spread over
		// several lines, and so let a volume's handle forge one.
		if text, ok := item.(string); !ok || strings.Contains(text, "\n") {
			pairs[i] = escaped{item}
		}
	}
	if isFailure(e) {
		klog.ErrorSDepth(0, nil, e.Summary(), pairs...)
	} else {
		klog.InfoSDepth(0, e.Summary(), pairs...)
	}
}

// isFailure reports whether an event is bad news.
func isFailure(e event.Event) bool {
	switch e.(type) {
	case event.WatchDegraded, event.ConfigRejected, event.StateFailed, event.SecretsNotStored, event.LogLinesLost,
		event.ProviderLost, event.ProviderUnhealthy, event.OldSocketNotServed, event.VolumeUnhealthy, event.RepairSkipped,
		event.RemountFailed, event.PodRestartNeeded, event.RecoveryStalled, event.FilesLeftBehind, event.PodEvicted,
		event.VolumeSplit, event.VolumeUnknown, event.WritesMayBeLost, event.VolumeNotHeld, event.ContainerKilled, event.AnnotationRejected:
		return true
	default:
		return false
	}
}
