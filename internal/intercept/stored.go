package intercept

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// stored is what is known of one path of a volume without asking anyone.
type stored struct {
	volumePath
	driver identity
	volume volume.Volume // the zero value unless known
	// known is false for a volume that is not at that path, as far as we can tell.
	known bool
}

// health gives a path of an unhealthy volume no all-clear before a probe of it has had an answer.
func (s stored) health() volume.Health {
	health := s.volume.HealthAt(s.path)
	if m, _ := s.volume.MountAt(s.path); m.Unknown && !health.Faulty() && s.volume.Condition == volume.Unhealthy {
		return s.volume.Health
	}
	return health
}

func (n *Node) stored(ctx context.Context, handle, path string) (stored, error) {
	driver, err := n.awaitIdentity(ctx)
	if err != nil {
		return stored{}, err
	}
	id := volume.ID{Driver: driver.name, Handle: handle}
	v, found := n.volumes.Get(id)
	_, atPath := v.MountAt(path)
	s := stored{volumePath: volumePath{handle, path}, driver: driver, known: atPath || (found && path == "") || n.records.Knows(id, path)}
	if s.known {
		s.volume = v
	}
	return s, nil
}

// inquire asks the driver if it has the capability and the volume is not known
// to hang. If answered is not nil it gets the outcome, however late that comes.
func (n *Node) inquire(ctx context.Context, s stored, needs capability, method string, request []byte, answered func([]byte, error)) *inquiry {
	if reason := s.health().Reason; !s.driver.can(needs) || reason == event.Unresponsive || reason == event.Slow {
		return nil
	}
	return n.asking.start(ctx, question{method, string(request)}, func(ctx context.Context) (reply []byte, err error) {
		if answered != nil {
			defer func() { answered(reply, err) }()
		}
		conn, err := n.opts.Driver.Get(ctx, "")
		if err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		return forward.Invoke(ctx, conn, method, request)
	})
}

// unknownVolume is the error for a volume that neither we nor the driver could answer for.
func (s stored) unknownVolume(asked *inquiry, driverErr error) error {
	if asked != nil {
		return driverErr
	}
	return status.Errorf(codes.NotFound, "volume %q is not mounted at %q", s.handle, s.path)
}
