package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/csi-medic/csi-medic/internal/providers"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/internal/sys/pace"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const (
	// relistenEvery is how often a socket that is missing is made again.
	relistenEvery = 2 * time.Second
	// shutdownTimeout is how long a call may take to be answered once the monitor stops.
	shutdownTimeout = time.Second
)

// Server answers for one monitor.
type Server struct {
	StateDir string
	Status   func() report.Status
	Heal     func(ctx context.Context, id volume.ID, dryRun bool) ([]string, error)
	// PauseChanged takes note of the node's switch, and reports whether repairs are stopped.
	PauseChanged func() bool
	Forget       func(ctx context.Context, provider string) (providers.Outcome, error)
	Events       event.Sink
}

// Run serves until ctx ends, and calls started after its first try to listen. A
// state directory that is full costs the socket for as long as it is, and nothing else.
func (s *Server) Run(ctx context.Context, started func()) {
	started = sync.OnceFunc(started)
	reported := false
	for {
		err := s.serve(ctx, func() { reported = false; started() })
		if err != nil && !reported {
			reported = true
			s.Events.Emit(event.StateFailed{
				Path: s.StateDir, Error: fmt.Sprintf("status and heal will not reach this monitor until it can make its socket: %v", err),
			})
		}
		started()
		if ctx.Err() != nil || (err != nil && !pace.Sleep(ctx, relistenEvery)) {
			return
		}
	}
}

// serve returns nil once ctx has ended or the socket has been removed.
func (s *Server) serve(ctx context.Context, listening func()) error {
	dir, err := openDirectory(s.StateDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	dir.sweep()
	listener, err := dir.listen()
	if err != nil {
		return err
	}
	server := &http.Server{Handler: s.handler(), ReadHeaderTimeout: answerTimeout, ErrorLog: klog.NewStandardLogger("ERROR")}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { _ = server.Serve(listener) }) // it closes the listener, which the loop notices
	listening()
	for pace.Tick(ctx, relistenEvery) {
		if !listener.InPlace() {
			break
		}
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(closing) != nil {
		_ = server.Close()
	}
	return nil
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	handle(mux, statusPath, func(context.Context, struct{}) report.Status { return s.Status() })
	handle(mux, pausePath, func(context.Context, struct{}) PauseReply { return PauseReply{Paused: s.PauseChanged()} })
	handle(mux, healPath, s.heal)
	handle(mux, forgetPath, s.forget)
	return mux
}

func handle[Request, Reply any](mux *http.ServeMux, path string, answer func(context.Context, Request) Reply) {
	mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(r.Context(), request)) // the caller may have gone
	})
}

func (s *Server) heal(ctx context.Context, request HealRequest) HealReply {
	// A terminal that is closed must not cut a repair short. The healer ends it when the monitor stops.
	steps, err := s.Heal(context.WithoutCancel(ctx), request.Volume, request.DryRun)
	reply := HealReply{Steps: steps, Unneeded: errors.Is(err, repair.ErrNothingToRepair)}
	if skip, ok := errors.AsType[*repair.Skip](err); ok {
		reply.Cause, reply.Error = skip.Cause, skip.Error()
	} else if err != nil && !reply.Unneeded {
		reply.Error = err.Error()
	}
	return reply
}
