package providers

import (
	"context"
	"io/fs"
	"os"
	"time"

	"github.com/csi-medic/csi-medic/internal/relay"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const remedies = "turn on --serve-old-sockets, move the provider back, or remove any dead socket there and restart the driver"

type pathState int

const (
	pathIdle          pathState = iota // the provider holds it, or answers nowhere
	pathServed                         // our stand-in listens there
	pathServedByOther                  // another monitor's does
	pathUnserved                       // the provider answers elsewhere, and nothing does there
)

// observation is what lies at a path at one moment.
type observation struct {
	occupant socket.Occupant
	// standIn says that a live socket is a monitor's, ours included.
	standIn bool
	file    fs.FileInfo // nil if there is none
}

// observe spares a provider that is known to answer at path a connection at each look.
func observe(path string, answers bool) observation {
	look := func() observation {
		file, _ := os.Lstat(path)
		return observation{occupant: socket.OccupantOf(path), file: file}
	}
	for {
		seen := look()
		if seen.occupant != socket.Live || answers {
			return seen
		}
		// A stand-in that goes just before it is asked must not pass for a provider.
		if seen.standIn = socket.HasStandIn(path); seen.standIn || seen.is(look()) {
			return seen
		}
	}
}

func (o observation) isProvider() bool { return o.occupant == socket.Live && !o.standIn }

// is compares times too, which tells a reused inode apart.
func (o observation) is(other observation) bool {
	if o.file == nil || other.file == nil {
		return o.occupant == other.occupant && o.file == other.file
	}
	return o.occupant == other.occupant && os.SameFile(o.file, other.file) && o.file.ModTime().Equal(other.file.ModTime())
}

// knownPath is a path that a driver may have cached.
type knownPath struct {
	path   string
	state  pathState
	detail string
	// seen has been so since seenSince.
	seen      observation
	seenSince time.Time
	// emptySince is zero while a file lies there. It outlasts the monitor.
	emptySince time.Time
	// standIn is set while clients may be connected to one, even if it has left the path.
	standIn *relay.StandIn
}

func (k *knownPath) note(seen observation) {
	if k.seenSince.IsZero() || !seen.is(k.seen) {
		k.seen, k.seenSince = seen, time.Now()
	}
	if seen.occupant != socket.Nothing {
		k.emptySince = time.Time{}
	} else if k.emptySince.IsZero() {
		k.emptySince = time.Now()
	}
}

// tend does what a path's latest observation calls for, and reports whether it is due another look.
func (t *Tracker) tend(running context.Context, p *provider, k *knownPath, present bool, settle time.Duration) (again bool) {
	switch {
	case k.seen.isProvider():
		t.release(p, k, "the provider has taken the path back")
	case !present:
		// The provider may be on its way back here, and some listen only if the path
		// is empty. Nor should a driver that starts now find us in place of nothing.
		t.withdraw(p, k, "the provider answers nowhere, so the path is left free for it")
		t.removeLeftover(p, k)
	case k.standIn != nil && k.standIn.InPlace():
		t.serve(running, p, k)
	case k.seen.standIn:
		k.state, k.detail = pathServedByOther, "by another monitor"
		return t.opts.Serve // its death changes no file
	case time.Since(k.seenSince) < settle:
		return true
	case t.opts.Serve:
		t.serve(running, p, k)
	default:
		t.markUnserved(p, k, remedies)
	}
	return false
}

func (t *Tracker) serve(running context.Context, p *provider, k *knownPath) {
	if k.standIn == nil {
		k.standIn = new(relay.NewStandIn(running, t.opts.Cache, t.opts.Budget, p.Name, k.path))
	}
	if err := k.standIn.Serve(p.Socket); err != nil {
		if socket.OccupantOf(k.path) != socket.Live { // or else we lost a race, which the next look sees
			t.markUnserved(p, k, err.Error())
		}
		return
	}
	k.note(observe(k.path, false))
	if k.state != pathServed {
		k.state, k.detail = pathServed, ""
		t.opts.Events.Emit(event.OldSocketServed{Provider: p.Provider, Path: k.path})
	}
}

func (t *Tracker) markUnserved(p *provider, k *knownPath, detail string) {
	if k.state != pathUnserved {
		t.opts.Events.Emit(event.OldSocketNotServed{Provider: p.Provider, Path: k.path, Detail: detail})
	}
	k.state, k.detail = pathUnserved, detail
}

// withdraw frees the path. A driver that is connected stays so, and its calls wait for the provider.
func (t *Tracker) withdraw(p *provider, k *knownPath, why string) {
	if k.standIn != nil {
		if err := k.standIn.Withdraw(); err != nil {
			why += "; the socket could not be removed: " + err.Error()
		}
	}
	if k.state == pathServed || k.state == pathUnserved {
		t.opts.Events.Emit(event.OldSocketReleased{Provider: p.Provider, Path: k.path, Detail: why})
	}
	k.state, k.detail = pathIdle, ""
}

// removeLeftover removes a dead socket at an old path, such as a killed run of ours leaves. The path is remembered without it.
func (t *Tracker) removeLeftover(p *provider, k *knownPath) {
	if _, ours := t.dirs.spelling(k.path); t.opts.Serve && ours && k.path != p.Socket {
		_ = socket.RemoveDead(k.path) // what keeps it there is reported once the provider answers
	}
}

// release frees the path, and has drivers connect afresh once their calls in flight have ended.
func (t *Tracker) release(p *provider, k *knownPath, why string) {
	t.withdraw(p, k, why)
	if k.standIn != nil {
		t.draining.Go(k.standIn.Drain)
		k.standIn = nil
	}
}
