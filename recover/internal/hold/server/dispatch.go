package server

import (
	"errors"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/csi-medic/csi-medic/internal/sys/proc"
	"github.com/csi-medic/csi-medic/recover/internal/hold/caller"
	"github.com/csi-medic/csi-medic/recover/internal/hold/wire"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// receive runs on the connection's thread, and answers only what needs no wait.
func (s *Server) receive(message []byte) {
	r, err := wire.Parse(message)
	reply := func(body []byte, errno unix.Errno) { s.connection.Write(wire.Reply(r.Unique, errno, body), nil) }
	switch {
	case r.Op == wire.Forget, r.Op == wire.BatchForget:
		go s.nodes.forget(r.Forgotten)
	case r.Op == wire.Interrupt:
		s.requests.interrupt(r.Other)
	case r.Op == wire.NotifyReply:
	case err != nil && r.Op == wire.Lookup: // of ".", for a node that the kernel has dropped
		reply(nil, unix.ESTALE)
	case err != nil:
		reply(nil, unix.EIO)
	case r.Op == wire.Statx, r.Op == wire.Poll, r.Op == wire.Lseek, r.Op == wire.CopyRange && !r.Resent(), r.Op == wire.CopyRange64 && !r.Resent():
		reply(nil, unix.ENOSYS) // the kernel then does these by itself, with other requests
	case r.Op == wire.Statfs && r.Caller.Uid == wire.NoUser:
		select {
		case s.anonymous <- struct{}{}:
		default:
		}
	case s.old.owns(&r):
		reply(s.old.answer(&r))
	case r.Resent() && r.Changes(): // not ESTALE, after which the kernel would repeat it
		reply(nil, unix.EIO)
	default:
		if p := s.requests.add(&r); p != nil {
			go func() {
				body, err := s.answer(p)
				s.requests.finish(p, body, errnoOf(err))
			}()
		} else {
			go s.End(event.HoldFailed, "more requests wait than the monitor can keep")
		}
	}
}

// errnoOf never gives ENOSYS, which would switch an operation off for good.
func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); err == nil || (ok && errno != unix.ENOSYS) {
		return errno
	}
	return unix.EIO
}

func (s *Server) answer(p *pending) ([]byte, error) {
	r := p.Request
	<-s.marked
	waiting := s.phase() < Serving
	if waiting && r.Op != wire.Release && r.Op != wire.Releasedir && s.users.excludes(r.Caller.Pid, s.old.seesCallers.Load()) {
		return nil, unix.ENOTCONN
	}
	// This, and the attributes of a directory, are what kubelet mostly asks. To answer them from memory spares checkOutsiders letting go.
	if waiting && r.Op == wire.Statfs {
		return s.old.statfs(), nil
	}
	<-s.surveyed
	n := s.nodeOf(r)
	if s.closesUnseen(p, n) {
		return nil, unix.EIO
	}
	if done, err := withoutSuccessor(r, n, s.old.fs.ReadOnly); done {
		return nil, err
	}
	if attr, known := s.old.remembered(r.Node); s.phase() < Serving && r.Op == wire.Getattr && known && attr.IsDir() {
		return wire.Encode(fuse.AttrOut{Attr: attr}), nil
	}
	for {
		from := s.awaitSuccessor()
		if from == nil || !s.requests.begin(p) {
			return nil, unix.ENOTCONN
		}
		body, err := s.asCaller(call{Request: r, node: n, nodes: s.nodes, from: from})
		s.requests.pause(p)
		switch {
		case errors.Is(err, unix.ENOTCONN) && from.answers():
			return nil, err
		case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED) && !r.Changes(): // the first was never sent
			s.Suspend(from.device)
		case errors.Is(err, unix.ECONNABORTED):
			s.Suspend(from.device)
			return nil, unix.EIO
		case errors.Is(err, os.ErrClosed), errors.Is(err, unix.ESTALE) && !s.serves(from):
		default:
			return body, err
		}
	}
}

// asCaller finds out no more about the caller than the call needs, since that can take longer than the call.
func (s *Server) asCaller(c call) ([]byte, error) {
	named := s.old.seesCallers.Load() && c.Caller.Pid != 0
	// A refusal loses a file that has no holder to open it, and without the caller's group a change of mode silently drops a bit.
	final := c.Op == wire.Setattr || c.Mode&unix.S_ISGID != 0 ||
		(c.node != nil && c.node.kind == unix.S_IFREG && c.node.legacy != nil && len(c.node.legacy.holders) == 0 && !c.node.inUse(c.handleID()))
	if !final && (!named || c.Op == wire.Read) {
		c.who = caller.Identity{UID: c.Caller.Uid, GID: c.Caller.Gid}
		body, err := c.do()
		// The kernel checks no rights on an open file, and a daemon may tell of a failed write only once.
		if refused := errors.Is(err, unix.EACCES) || errors.Is(err, unix.EPERM); !refused || c.Op == wire.Write || c.Op == wire.Flush || c.Op == wire.Fsync {
			return body, err
		}
	}
	c.who = s.users.identity(c.Caller, named)
	return c.do()
}

// nodeOf returns nil for a node of which nothing can be learnt.
func (s *Server) nodeOf(r *wire.Request) *node {
	if n := s.nodes.get(r.Node); n != nil || r.Op == wire.Release || r.Op == wire.Releasedir {
		return n
	}
	// A call by path was under way, or a descriptor was being opened or closed, when the processes were read.
	found, ok := s.old.guess(r.Node, r.HasHandle)
	if !ok {
		return nil
	}
	access := proc.Reads
	if found.writers != none {
		access = proc.Updates
	}
	defer s.publish()
	return s.nodes.inherit(found, access, nil)
}

// withoutSuccessor answers the requests whose answer no new mount could change, so that a
// reader can end during the wait. n may be nil.
func withoutSuccessor(r *wire.Request, n *node, readOnly bool) (done bool, err error) {
	switch r.Op {
	case wire.Release, wire.Releasedir:
		if n != nil {
			n.release(r)
		}
		return true, nil
	case wire.Flush:
		if readOnly || (n != nil && n.onlyReads(r.Handle)) {
			return true, nil
		}
	case wire.Ioctl:
		return true, unix.ENOTTY
	}
	return false, nil
}
