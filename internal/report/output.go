package report

import (
	"flag"
	"io"
	stdlog "log"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/internal/sys/backlog"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Output is the log's way to a reader that may stop reading. Nothing waits for it but Flush.
type Output struct {
	*backlog.Writer
	events atomic.Pointer[event.Sink]
}

// NewOutput takes over the text output of klog and of package log. Hand it to NewLog for the rest.
func NewOutput(to io.Writer) *Output {
	o := &Output{}
	o.events.Store(new(event.Sink))
	o.Writer = backlog.NewWriter(to, func(lost int) { o.events.Load().Emit(event.LogLinesLost{Lines: lost}) })
	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	// Otherwise klog also writes to standard error itself, and once for each severity below a line's.
	_ = flags.Parse([]string{"-logtostderr=false", "-stderrthreshold=FATAL", "-one_output"}) // these are klog's own
	klog.SetOutput(o)
	stdlog.SetOutput(o)
	return o
}

// AnnounceTo has each LogLinesLost sent to events, which must lead back to the log.
func (o *Output) AnnounceTo(events event.Sink) { o.events.Store(&events) }
