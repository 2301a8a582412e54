package relay

import (
	"context"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/socket"
	"github.com/csi-medic/csi-medic/registry/clients"
)

// StandIn relays a provider's calls from a path that the provider has left.
// Its owner decides when it listens, and ends it with Drain.
type StandIn struct{ endpoint *endpoint }

// NewStandIn returns a stand-in that does not listen yet. Its calls wait for an
// absent provider only until running ends. providers must have SkipStandIns.
func NewStandIn(running context.Context, providers *clients.Cache, budget *forward.Budget, name, path string) StandIn {
	return StandIn{newEndpoint(path, upstream{providers, name, providerWait, running, budget}, socket.ListenAsStandIn)}
}

// Serve makes sure that the socket is in place, with the owner and mode of the provider's at target.
func (s StandIn) Serve(target string) error { return s.endpoint.serve(target) }

// InPlace reports whether the path leads to this stand-in.
func (s StandIn) InPlace() bool { return s.endpoint.inPlace() }

// Withdraw frees the path until the next Serve. The connections that are open go on.
func (s StandIn) Withdraw() error { return s.endpoint.withdraw() }

// Drain tells clients to reconnect, and returns when the calls in flight have
// ended. Once the monitor stops, they have a few seconds.
func (s StandIn) Drain() { s.endpoint.drain(exitGrace) }
