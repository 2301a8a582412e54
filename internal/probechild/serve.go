package probechild

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/watcher"
)

// Subcommand is the argument with which the program must call Main.
const Subcommand = "probe-child"

// request asks for a probe, or with no path for a sign of life.
type request struct {
	ID     uint64
	Target watcher.Target
}

type reply struct {
	ID uint64
	// Released marks the reply that comes ahead of the result.
	Released bool
	Usage    watcher.Usage
	Moved    bool
	Errno    unix.Errno
	Error    string
}

// Main is the child's whole life: it answers requests until they end, and exits.
func Main() {
	// A signal to the whole process group is for the parent, which still needs probes to finish its repairs.
	signal.Ignore(unix.SIGTERM, unix.SIGINT)
	go func() {
		serve(os.Stdin, os.Stdout)
		os.Exit(0)
	}()
	select {} // the main thread may be locked to this goroutine, and is slow to hand work over
}

func serve(requests io.Reader, replies io.Writer) {
	decoder, encoder := gob.NewDecoder(requests), gob.NewEncoder(replies)
	var mu sync.Mutex
	send := func(r reply) {
		mu.Lock()
		defer mu.Unlock()
		_ = encoder.Encode(r) // if the parent has gone, the requests end too
	}
	for {
		var req request
		if decoder.Decode(&req) != nil {
			return
		}
		if req.Target.Path == "" {
			send(reply{ID: req.ID})
			continue
		}
		go answer(req, send)
	}
}

func answer(req request, send func(reply)) {
	// Most probes return at once, and then the result alone says that the mount is released.
	var notice *time.Timer
	usage, err := watcher.Probe(req.Target, func() {
		notice = time.AfterFunc(5*time.Millisecond, func() { send(reply{ID: req.ID, Released: true}) })
	})
	if notice != nil {
		notice.Stop()
	}
	r := reply{ID: req.ID, Usage: usage, Moved: errors.Is(err, watcher.ErrMoved)}
	if err != nil {
		r.Errno, _ = errors.AsType[unix.Errno](err)
		r.Error = err.Error()
	}
	send(r)
}

// failure is a probe's error, as it crossed from the child.
type failure struct {
	text  string
	errno unix.Errno
}

func (f failure) Error() string { return f.text }
func (f failure) Unwrap() error { return f.errno }

func (r reply) err() error {
	switch {
	case r.Moved:
		return watcher.ErrMoved
	case r.Error != "":
		return failure{r.Error, r.Errno}
	default:
		return nil
	}
}
