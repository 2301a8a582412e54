package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/internal/report/summary"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// maxInFlight bounds the memory that callers of one path can make the monitor use.
const maxInFlight = 8

// Endpoint serves /metrics, /status, /healthz and /readyz, and changes nothing. Its health depends on no volume:
// restarting the monitor would not repair one, and would interrupt its repair.
type Endpoint struct {
	listener  net.Listener
	metrics   *Metrics
	summarize func(context.Context) summary.Node
	started   atomic.Bool
	stopping  atomic.Bool
}

// Listen opens the endpoint at a TCP address such as ":9810".
func Listen(address string, metrics *Metrics, summarize func(context.Context) summary.Node) (*Endpoint, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &Endpoint{listener: listener, metrics: metrics, summarize: summarize}, nil
}

// Close is for an endpoint that may never have run.
func (e *Endpoint) Close() { _ = e.listener.Close() }

// Observe is an event.Sink. MonitorStarted makes the endpoint ready.
func (e *Endpoint) Observe(ev event.Event) {
	if _, started := ev.(event.MonitorStarted); started {
		e.started.Store(true)
	}
}

// ReadyUntil ends readiness when ctx ends. The rest is served while repairs are being finished.
func (e *Endpoint) ReadyUntil(ctx context.Context) {
	<-ctx.Done()
	e.stopping.Store(true)
}

// Run serves until ctx ends.
func (e *Endpoint) Run(ctx context.Context) error {
	errorLog := klog.NewStandardLogger("ERROR")
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(e.metrics.registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxInFlight,
		DisableCompression: true, // a compressor costs a megabyte, for a page of a few kilobytes
	}))
	mux.HandleFunc("GET "+summary.Path, e.serveSummary())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", e.serveReady)
	server := &http.Server{
		Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	klog.InfoS("Serving metrics and health", "address", e.listener.Addr().String())
	if err := server.Serve(e.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving HTTP at %s: %w", e.listener.Addr(), err)
	}
	return nil
}

// serveSummary gives none before the volumes are known, since an empty one would read as an all-clear.
func (e *Endpoint) serveSummary() http.HandlerFunc {
	inFlight := semaphore.NewWeighted(maxInFlight)
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !e.started.Load():
			http.Error(w, "starting", http.StatusServiceUnavailable)
		case !inFlight.TryAcquire(1):
			http.Error(w, "too many requests at once", http.StatusServiceUnavailable)
		default:
			defer inFlight.Release(1)
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(escapingWriter{w}).Encode(e.summarize(r.Context())) // the caller may have gone
		}
	}
}

func (e *Endpoint) serveReady(w http.ResponseWriter, _ *http.Request) {
	switch {
	case e.stopping.Load():
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case !e.started.Load():
		http.Error(w, "starting", http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "ok\n")
	}
}
