package probechild

import (
	"encoding/gob"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/reexec"
	"github.com/csi-medic/csi-medic/watcher"
)

func init() {
	reexec.Probe.TakeOver(func() {
		go serveFileCalls(os.NewFile(3, "file calls"))
		// Through Go's poller, so that waiting for a request keeps no worker from the one processor.
		_ = unix.SetNonblock(0, true)
		serve(os.NewFile(0, "requests"), os.Stdout)
	})
}

const (
	// watchEvery is how long a probe may hold up those behind it, and their replies.
	watchEvery = 5 * time.Millisecond
	// longestQueue is how long a request may wait behind probes that are answered slowly.
	longestQueue = 50 * time.Millisecond
)

// server runs probes one after another for as long as they are answered at once,
// which takes one thread and few wake-ups. When one is not, it adds workers.
type server struct {
	mu       sync.Mutex
	encoder  *gob.Encoder
	unsent   []reply
	queue    []queued
	taken    bool // whether any was, since the last watch
	extra    int  // workers added at the last watch
	watching bool
	watch    *time.Timer
}

type queued struct {
	request
	at time.Time
}

func serve(requests io.Reader, replies io.Writer) {
	s := &server{encoder: gob.NewEncoder(replies)}
	s.watch = time.AfterFunc(watchEvery, s.checkQueue)
	for decoder := gob.NewDecoder(requests); ; {
		var batch []request
		if decoder.Decode(&batch) != nil {
			return
		}
		s.mu.Lock()
		if len(s.queue) == 0 {
			go s.work()
		}
		for _, req := range batch {
			s.queue = append(s.queue, queued{req, time.Now()})
		}
		s.mu.Unlock()
	}
}

func (s *server) work() {
	for {
		s.mu.Lock()
		if len(s.queue) == 0 {
			s.flush()
			s.mu.Unlock()
			return
		}
		req := s.queue[0].request
		s.queue, s.taken = s.queue[1:], true
		s.keepWatch()
		s.mu.Unlock()
		s.send(s.answer(req))
	}
}

func (s *server) answer(req request) reply {
	r := reply{ID: req.ID}
	if req.Target.Path == "" {
		return r
	}
	var err error
	r.Usage, err = watcher.Probe(req.Target, func() { s.send(reply{ID: req.ID, Released: true}) })
	r.setError(err)
	return r
}

// send leaves the reply to go out with others, when the queue is empty or at the next watch.
func (s *server) send(r reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.unsent) - 1; last >= 0 && s.unsent[last].ID == r.ID { // a result says Released too
		s.unsent = s.unsent[:last]
	}
	s.unsent = append(s.unsent, r)
	s.keepWatch()
}

func (s *server) flush() {
	if len(s.unsent) > 0 {
		_ = s.encoder.Encode(s.unsent) // if the parent has gone, the requests end too
		s.unsent = s.unsent[:0]
	}
}

func (s *server) keepWatch() {
	if !s.watching {
		s.watching = true
		s.watch.Reset(watchEvery)
	}
}

// checkQueue doubles the workers each time that the queue is found held up.
func (s *server) checkQueue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	if len(s.queue) > 0 && (!s.taken || time.Since(s.queue[0].at) > longestQueue) {
		s.extra = min(max(2*s.extra, 1), len(s.queue))
		for range s.extra {
			go s.work()
		}
	} else if len(s.queue) == 0 {
		s.extra = 0
	}
	s.taken, s.watching = false, false
	if len(s.queue) > 0 {
		s.keepWatch()
	}
}
