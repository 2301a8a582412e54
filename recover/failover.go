package recover

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/sys/awake"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/recover/internal/journal"
	"github.com/csi-medic/csi-medic/recover/internal/remount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

const dialTimeout = 2 * time.Second

// candidate is a server with the means to mount from it.
type candidate struct {
	journal.Server
	alternative Alternative
}

// serverChoice is where to mount from, as it was chosen at a time and on some basis.
type serverChoice struct {
	candidate
	rule  Failover
	basis basis
	at    time.Time
	// err says why no server was chosen, if one was needed.
	err error
}

// basis is what the choice of a server rests on.
type basis struct {
	// broken is true if any mount is to be made again, and lost if that is for its server's silence.
	broken, lost bool
	// on is the server of those mounts. stays is true if another of its mounts works, or is only slow or the like.
	on    journal.Server
	stays bool
	// split is true if a mount works on another server, the refuge.
	split  bool
	refuge journal.Server
}

func (s situation) basis(broken []volume.Mount) basis {
	if len(broken) == 0 {
		return basis{}
	}
	b := basis{broken: true, lost: slices.ContainsFunc(broken, serverLost), on: s.servers[broken[0].Path]}
	for _, m := range s.volume.Mounts {
		switch {
		case m.Layers == 0 || m.Unmounting || s.busy(m.Path) != nil: // kubelet's paths are not probed, so they show nothing
		case s.together(m, broken[0]):
			b.stays = b.stays || !m.Faulty() || (m.Pod.State != volume.PodLeaving && !decision{remount: broken}.remounts(m.Path))
		case !m.Faulty() && !m.Unknown && !b.split:
			b.split, b.refuge = true, s.servers[m.Path]
		}
	}
	return b
}

// find returns the means to mount from a server.
func (f Failover) find(server journal.Server) candidate {
	ring := f.inTurn(server)
	return ring[len(ring)-1]
}

// inTurn returns the alternatives and the original, starting after the given one.
// One that has left the configuration counts as the original.
func (f Failover) inTurn(after journal.Server) []candidate {
	var ring []candidate
	for i, alt := range f.Alternatives {
		ring = append(ring, candidate{journal.Server{Number: i + 1, Fingerprint: alt.fingerprint(), Address: alt.Address}, alt})
	}
	ring = append(ring, candidate{})
	i := slices.IndexFunc(ring, func(c candidate) bool { return c.Fingerprint == after.Fingerprint })
	return slices.Concat(ring[i+1:], ring[:i+1])
}

// chooseServer returns where to mount from, if there is a reason to expect success.
func chooseServer(ctx context.Context, j *journal.Journal, broken []volume.Mount, b basis, rule Failover) (candidate, error) {
	ring, current, stays := rule.inTurn(b.on), rule.find(b.on), b.stays
	lost := slices.IndexFunc(broken, serverLost)
	// What is mounted again joins the rest of the volume, whose mounts are evidence enough.
	if refuge := rule.find(b.refuge); b.split && !refuge.Is(current.Server) && refuge.Is(b.refuge) && (!stays || slices.Contains(j.Superseded, broken[0].Device)) {
		return refuge, nil
	}
	// While any of a server's mounts stays, the others do.
	if lost < 0 && (stays || (j.Failed == nil && (j.StayUntil.IsZero() || mayAnswer(ctx, current, broken[0])))) {
		return current, nil
	}
	if stays {
		ring = []candidate{current}
	} else if j.Failed != nil {
		ring = rule.inTurn(*j.Failed)
	}

	var hung volume.Mount
	if lost >= 0 {
		hung = broken[lost]
	}
	tunnel := remount.DetachIsFinal(hung)
	var refusals []string
	for _, c := range ring {
		address := c.Address
		switch isCurrent := c.Fingerprint == current.Fingerprint; {
		case stays && slices.Contains(j.Superseded, hung.Device):
			// The rest of a failover, for which the mounts that work are evidence enough.
			return c, nil
		case isCurrent && lost >= 0:
			if hung.Reason == event.Unreachable && hung.Server == "" {
				return c, nil // a definite error, and no address to ask
			}
			if address = hung.Server; address == "" || tunnel {
				continue
			}
		case c.Number == 0 && lost >= 0:
			if address = j.Original; mount.IsTunnel(address) {
				continue
			}
		}
		if address == "" {
			if tunnel {
				refusals = append(refusals, fmt.Sprintf("alternative %d has no address", c.Number))
				continue
			}
			return c, nil
		}
		err := answers(ctx, address)
		if err == nil {
			return c, nil
		}
		refusals = append(refusals, err.Error())
	}
	if lost >= 0 { // a mount that is dead can still be made again from the server that it had
		broken = slices.DeleteFunc(slices.Clone(broken), func(m volume.Mount) bool { return !serverLost(m) })
	}
	return candidate{}, partError{noServer(hung, refusals), partOf(broken...)}
}

// mayAnswer reports false only if the server of a mount is known to be silent.
func mayAnswer(ctx context.Context, server candidate, m volume.Mount) bool {
	address := m.Server
	if address == "" || mount.IsTunnel(address) {
		address = server.Address
	}
	return address == "" || answers(ctx, address) == nil
}

func noServer(hung volume.Mount, refusals []string) *Skip {
	switch {
	case mount.IsTunnel(hung.Server):
		return skipf(event.LocalTunnel, "%s", strings.Join(append([]string{
			hung.Server + " is a local tunnel, whose answer says nothing of the server, and detaching cannot be undone: " +
				"a repair needs an alternative whose address answers"}, refusals...), "; "))
	case len(refusals) > 0:
		return skipf(event.ServerDown, "%s", strings.Join(refusals, "; "))
	case mount.Entry{Type: hung.Type}.IsFUSE():
		return skipf(event.DaemonHung, "the FUSE daemon is alive and may hold data, or wake beside a second one; end it to have the volume repaired")
	default:
		return skipf(event.ServerDown, "the server's address is not known, and no alternative is configured")
	}
}

func answers(ctx context.Context, address string) error {
	// No deadline, which would run out while this process is stopped.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer awake.AfterFunc(dialTimeout, func() { fail(os.ErrDeadlineExceeded) }).Stop()
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		return fmt.Errorf("%s does not answer: %w", address, err)
	}
	return conn.Close()
}
