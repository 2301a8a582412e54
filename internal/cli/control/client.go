package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/csi-medic/csi-medic/internal/report"
)

// answerTimeout is how long a monitor has to answer a question.
const answerTimeout = 3 * time.Second

// Monitor is the way to one monitor.
type Monitor struct {
	stateDir, name string
}

// Socket returns the path of the monitor's socket.
func (m Monitor) Socket() string { return filepath.Join(m.stateDir, m.name) }

// Answer is what one monitor said. Err is set if a process holds the socket and said nothing of use.
type Answer[Reply any] struct {
	Monitor Monitor
	Reply   Reply
	Err     error
}

// Statuses asks every monitor for its status.
func Statuses(ctx context.Context, stateDir string) ([]Answer[report.Status], error) {
	return askAll[report.Status](ctx, stateDir, statusPath)
}

// Glance returns the statuses of the monitors that answer at once, for a caller that can do without them.
func Glance(ctx context.Context, stateDir string) (statuses []report.Status) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	answers, _ := Statuses(ctx, stateDir)
	for _, a := range answers {
		if a.Err == nil {
			statuses = append(statuses, a.Reply)
		}
	}
	return statuses
}

// AnnouncePause tells every monitor that the node's emergency stop has been switched.
func AnnouncePause(ctx context.Context, stateDir string) ([]Answer[PauseReply], error) {
	return askAll[PauseReply](ctx, stateDir, pausePath)
}

// Status asks one monitor for its status.
func (m Monitor) Status(ctx context.Context) (report.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return call[report.Status](ctx, m, statusPath, struct{}{})
}

// Heal waits for as long as the attempt takes, or until ctx ends.
func (m Monitor) Heal(ctx context.Context, request HealRequest) (HealReply, error) {
	return call[HealReply](ctx, m, healPath, request)
}

// askAll asks side by side, and leaves out the sockets of monitors that have ended.
func askAll[Reply any](ctx context.Context, stateDir, path string) ([]Answer[Reply], error) {
	dir, err := openDirectory(stateDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.sockets()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, fmt.Errorf("no answer in %v", answerTimeout))
	defer cancel()
	answers := make([]Answer[Reply], len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			a := &answers[i]
			a.Monitor = Monitor{stateDir, name}
			a.Reply, a.Err = call[Reply](ctx, a.Monitor, path, struct{}{})
		})
	}
	asking.Wait()
	var living []Answer[Reply]
	for _, a := range answers {
		if errors.Is(a.Err, os.ErrPermission) {
			return nil, a.Err
		} else if !errors.Is(a.Err, syscall.ECONNREFUSED) && !errors.Is(a.Err, os.ErrNotExist) {
			living = append(living, a)
		}
	}
	return living, nil
}

func call[Reply, Request any](ctx context.Context, m Monitor, path string, request Request) (reply Reply, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("asking the monitor at %s: %w", m.Socket(), err)
		}
	}()
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://monitor"+path, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := (&http.Transport{DialContext: m.dial, DisableKeepAlives: true}).RoundTrip(post)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("it answered %q; it may be of another release", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}

func (m Monitor) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	dir, err := openDirectory(m.stateDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", dir.path(m.name))
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, errno // the path that was dialled would mean nothing to the reader
	}
	return conn, err
}
