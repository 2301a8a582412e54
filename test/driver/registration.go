package driver

import (
	"context"
	"sync"

	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Registrations counts the calls on the registration socket.
type Registrations struct {
	Asked    int // GetInfo
	Accepted int // NotifyRegistrationStatus, with success
	Refused  int // NotifyRegistrationStatus, with an error
}

// registrar does the job of the node-driver-registrar sidecar.
type registrar struct {
	registration.UnimplementedRegistrationServer
	name, endpoint string

	mu     sync.Mutex
	counts Registrations
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.Asked++
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: r.name, Endpoint: r.endpoint, SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if status.GetPluginRegistered() {
		r.counts.Accepted++
	} else {
		r.counts.Refused++
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (r *registrar) registrations() Registrations {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts
}
