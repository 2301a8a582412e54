package driver

import (
	"errors"
	"fmt"

	"github.com/csi-medic/csi-medic/test/control"
	"github.com/csi-medic/csi-medic/test/filesystem"
)

type none = control.None

// Control steers a running driver. Faults and the log end with the driver's process.
type Control struct{ socket string }

// Inject adds a fault.
func (c Control) Inject(fault Fault) error { return control.Send(c.socket, "Inject", fault) }

// Clear removes all faults. Calls that are held stay so.
func (c Control) Clear() error { return control.Send(c.socket, "Clear", none{}) }

// Release lets the calls that are held go on. Faults stay in force.
func (c Control) Release() error { return control.Send(c.socket, "Release", none{}) }

// StackFresh stacks a fresh mount on each of a volume's mounts, as drivers that repair their own mounts do.
func (c Control) StackFresh(volumeID string) error {
	return control.Send(c.socket, "StackFresh", volumeID)
}

// Backend is the faults that each new FUSE daemon of a volume starts with.
type Backend struct {
	VolumeID string
	Faults   filesystem.Faults
}

// SetBackend replaces those faults. It leaves live daemons as they are.
func (c Control) SetBackend(backend Backend) error {
	return control.Send(c.socket, "SetBackend", backend)
}

// Calls returns the log of the given methods, or of all, oldest first.
func (c Control) Calls(methods ...Method) ([]Call, error) {
	return control.Call[[]Call](c.socket, "Calls", methods)
}

// Daemons returns a volume's live FUSE daemons, oldest first. The empty ID means every volume.
func (c Control) Daemons(volumeID string) ([]filesystem.Daemon, error) {
	return control.Call[[]filesystem.Daemon](c.socket, "Daemons", volumeID)
}

// EachDaemon calls do for each of a volume's live FUSE daemons. Having none is an error.
func (c Control) EachDaemon(volumeID string, do func(filesystem.Daemon) error) error {
	daemons, err := c.Daemons(volumeID)
	if err == nil && len(daemons) == 0 {
		return fmt.Errorf("volume %s has no live daemon", volumeID)
	}
	for _, daemon := range daemons {
		err = errors.Join(err, do(daemon))
	}
	return err
}

// Registrations returns the counts of the registration socket.
func (c Control) Registrations() (Registrations, error) {
	return control.Call[Registrations](c.socket, "Registrations", none{})
}

// controlServer is the other end of Control.
type controlServer struct {
	node      *nodeServer
	calls     *interceptor
	registrar *registrar
}

func (s *controlServer) Inject(fault Fault, _ *none) error {
	if _, known := only[fault.Kind]; !known {
		return fmt.Errorf("unknown kind of fault %q", fault.Kind)
	}
	s.calls.inject(fault)
	return nil
}

func (s *controlServer) Clear(none, *none) error {
	s.calls.clear()
	return nil
}

func (s *controlServer) Release(none, *none) error {
	s.calls.release()
	return nil
}

func (s *controlServer) StackFresh(volumeID string, _ *none) error {
	return s.node.stackFresh(volumeID)
}

func (s *controlServer) SetBackend(backend Backend, _ *none) error {
	s.node.daemons.setBackend(backend.VolumeID, backend.Faults)
	return nil
}

func (s *controlServer) Calls(methods []Method, calls *[]Call) error {
	*calls = s.calls.calls(methods)
	return nil
}

func (s *controlServer) Daemons(volumeID string, daemons *[]filesystem.Daemon) error {
	*daemons = s.node.daemons.of(volumeID)
	return nil
}

func (s *controlServer) Registrations(_ none, counts *Registrations) error {
	*counts = s.registrar.registrations()
	return nil
}
