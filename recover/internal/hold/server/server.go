package server

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/device"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Filesystem describes the one whose daemon has died. Its paths are relative to the volume's root.
type Filesystem struct {
	Device uint64
	// Owner is a user whom it lets in.
	Owner watcher.User
	// Base is the directory that Start is given a mount of.
	Base string
	// ReadOnly is true if no mount of it allows writing.
	ReadOnly bool
	// Paths are where the node had it mounted. They alone are absolute.
	Paths []string
	// Pods holds the UIDs of those that may have it.
	Pods   []string
	Layout Layout
	// Usage is what it last said of itself.
	Usage watcher.Usage
	// Limit is how long requests may wait for a successor.
	Limit time.Duration
}

// Layout is what containers have of a filesystem.
type Layout struct {
	SubPaths []string
	// Covered holds the places on which they have other mounts. What lies beneath those is not theirs to see.
	Covered []string
}

// Server is the life of one dead daemon's connection.
type Server struct {
	connection *device.Connection
	old        *inspector
	users      *users
	nodes      *nodes
	requests   *requests
	limit      time.Duration
	report     func(Status)

	// marked is closed once the connection has proved to be the filesystem's, and surveyed once its open files are known.
	marked, surveyed chan struct{}
	surveyEnded      time.Time
	// anonymous gets a value when a request does not name its user.
	anonymous chan struct{}
	// searching is held during checkOutsiders, and guards what that last found.
	searching sync.Mutex
	outsiders []proc.Thread

	mu      sync.Mutex
	changed *sync.Cond
	status  Status
	current *successor // nil until the first Prepare
	expiry  *time.Timer
}

// The errors of Start after which the caller looks for a new daemon.
var (
	ErrNotDead  = errors.New("the filesystem still answers")
	ErrHandedOn = errors.New("the daemon seems to have handed its connection on")
)

// Start begins to read a connection, and takes root over: a mount of the filesystem. report gets
// each change, in order, and must not call the Server. After an error the caller closes the connection.
func Start(connection *device.Connection, finder *device.Finder, fs Filesystem, root *os.File, node *Node, report func(Status)) (*Server, error) {
	old, err := newInspector(fs, root)
	if err != nil {
		return nil, err
	}
	s := &Server{
		connection: connection, old: old, users: &users{node: node, uids: fs.Pods}, limit: fs.Limit, report: report,
		marked: make(chan struct{}), surveyed: make(chan struct{}), anonymous: make(chan struct{}, 1),
	}
	s.changed, s.status.Phase = sync.NewCond(&s.mu), Orphaned
	s.nodes = newNodes(fs, s.publish)
	s.requests = newRequests(connection, s.check)
	if err := s.takeOver(finder); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.status.Phase = Ended
		s.changed.Broadcast()
		old.close()
		close(s.surveyed)
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wait()
	go func() {
		defer close(s.surveyed)
		if err := survey(old, s.users, s.nodes); err != nil {
			s.End(event.HoldFailed, err.Error())
			return
		}
		s.noteClosers()
	}()
	return s, nil
}

// check looks for those who must not go on waiting.
func (s *Server) check() {
	overdue := s.requests.olderThan(checkEvery)
	s.checkStuck(overdue)
	if s.searching.TryLock() { // it reads the whole node, which must not keep a killed process waiting
		go func() {
			defer s.searching.Unlock()
			s.outsiders = s.checkOutsiders(overdue, s.outsiders)
		}()
	}
}

const (
	// unreadFor is how long a request must lie unread before it is believed that nothing else reads the connection.
	unreadFor = 10 * time.Millisecond
	// markTimeout bounds each of the two waits for our own request.
	markTimeout = 2 * time.Second
)

// takeOver sends requests of our own. They show which processes have the connection, a daemon that is out of our
// sight would read them, and they would never come to us on another filesystem's connection, or on one that uses io_uring.
func (s *Server) takeOver(finder *device.Finder) error {
	defer close(s.marked)
	answered := make(chan error, 1)
	ask := func() {
		go func() {
			select {
			case answered <- s.old.ask():
			default:
			}
		}()
	}
	switch heirs, err := finder.Heirs(s.connection, ask); {
	case len(answered) > 0:
		return ErrNotDead
	case err != nil:
		return err
	case len(heirs) > 0:
		return fmt.Errorf("%w to %s", ErrHandedOn, proc.Describe(heirs[0].PID))
	}
	ask()
	for began, read := time.Now(), time.Now(); time.Since(read) < unreadFor; {
		select {
		case <-answered: // an error is an answer too
			return ErrNotDead
		case <-time.After(time.Millisecond):
		}
		if s.connection.Queue() != device.Unread {
			read = time.Now()
		}
		if read.Sub(began) > markTimeout {
			return errors.New("the filesystem's requests do not arrive through /dev/fuse")
		}
	}
	if err := s.connection.Read(device.Reader{Request: s.receive, Ended: s.dropped}); err != nil {
		return err
	}
	select {
	case err := <-answered:
		return err
	case <-s.anonymous:
		return errors.New("the daemon allows ID-mapped mounts, so its requests do not name their user")
	case <-time.After(markTimeout):
		return errors.New("the connection is not the filesystem's")
	}
}

func (s *Server) dropped(err error) {
	if err != nil {
		go s.End(event.HoldFailed, err.Error())
	} else {
		go s.End("", "")
	}
}

// wait starts the limit. The caller holds mu.
func (s *Server) wait() {
	if s.status.Phase == Orphaned || s.status.Phase == Serving {
		s.expiry = time.AfterFunc(s.limit, func() { s.End(event.HoldExpired, fmt.Sprintf("the volume was not repaired within %v", s.limit)) })
	}
	s.enter(Waiting)
}

// enter is the one way to change the phase. The caller holds mu.
func (s *Server) enter(phase Phase) {
	if s.status.Phase != Ended {
		s.status.Phase = phase
		s.status.Carried, s.status.Lost, s.status.FirstOwn = s.nodes.summary()
		s.changed.Broadcast()
		s.report(s.status)
	}
}

// publish tells of a node that is new or lost.
func (s *Server) publish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.Phase == Serving {
		s.enter(Serving)
	}
}

// Suspend has requests wait again if they are answered from this filesystem, whose daemon has died.
func (s *Server) Suspend(dead uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil && s.current.device == dead && !s.current.dead.Swap(true) {
		s.wait()
	}
}

// Prepare compares the open files with those of the new mount at path, and returns when that is done. It is
// best called before any application has that mount, since one that appends to a file there changes its size.
func (s *Server) Prepare(path string, filesystem uint64, layout Layout) {
	s.nodes.covered.Store(&layout.Covered)
	next, err := openSuccessor(path, filesystem, s.old.fs.Owner, layout.SubPaths)
	if errors.Is(err, errMountGone) { // the next one is offered
		return
	} else if err != nil {
		s.End(event.HoldFailed, fmt.Sprintf("copying the new mount at %s: %v", path, err))
		return
	}
	<-s.surveyed
	s.mu.Lock()
	if s.status.Phase == Ended || s.status.Successor == filesystem {
		s.mu.Unlock()
		next.close()
		return
	}
	if s.current.close(); s.current != nil {
		next.serial = s.current.serial + 1
	}
	next.since = s.nodes.number()
	s.current, s.status.Successor = next, filesystem
	s.wait()
	s.mu.Unlock()

	s.nodes.followAll(next)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == next && !next.dead.Load() {
		s.enter(Prepared)
	}
}

// lateCalls is how long after Resume a node may still turn up that no process was found to have.
const lateCalls = 2 * time.Second

// Resume starts to answer after Prepare. The containers must have their new mounts by now: the
// kernel repeats a call by path once after ESTALE, and that second try must not come here.
func (s *Server) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.Phase == Prepared {
		s.expiry.Stop()
		time.AfterFunc(lateCalls, s.old.close) // our own mount would keep the connection up for good
		s.enter(Serving)
	}
}

// End lets go: from now on all is as if the connection had never been held.
func (s *Server) End(cause event.Cause, detail string) {
	s.connection.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.Phase == Ended {
		return
	}
	s.status.Cause, s.status.Detail = cause, detail
	s.enter(Ended)
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.current.close()
	s.old.close()
	go func() {
		<-s.surveyed
		s.nodes.closeAll()
	}()
}

func (s *Server) phase() Phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.Phase
}

// awaitSuccessor returns nil once the connection has ended.
func (s *Server) awaitSuccessor() *successor {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.status.Phase < Serving {
		s.changed.Wait()
	}
	if s.status.Phase == Ended {
		return nil
	}
	return s.current
}

// serves reports whether requests are still answered from this mount.
func (s *Server) serves(from *successor) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status.Phase == Serving && s.current == from
}
