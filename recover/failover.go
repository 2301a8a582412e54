package recover

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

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
	// stays is true if another mount works, or is only slow or the like. That settles the server.
	stays bool
}

func basisOf(v volume.Volume, broken []volume.Mount) basis {
	return basis{
		broken: len(broken) > 0, lost: slices.ContainsFunc(broken, serverLost),
		stays: slices.ContainsFunc(v.Mounts, func(m volume.Mount) bool {
			return m.Layers > 0 && (!m.Faulty() || (m.Pod.State != volume.PodLeaving && !decision{remount: broken}.remounts(m.Path)))
		}),
	}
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
func chooseServer(ctx context.Context, j *journal.Journal, broken []volume.Mount, stays bool, rule Failover) (candidate, error) {
	ring := rule.inTurn(j.InUse)
	current := ring[len(ring)-1]
	lost := slices.IndexFunc(broken, serverLost)
	// A volume has one server. While any of its mounts stays, that is the one.
	if lost < 0 && (stays || j.Failed == nil) {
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
	return candidate{}, noServer(hung, refusals)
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
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%s does not answer: %w", address, err)
	}
	return conn.Close()
}
