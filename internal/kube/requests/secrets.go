package requests

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/registry/volume"
)

// Secrets returns those that Requests would read, without reading any. A driver that does not answer is taken to stage.
func (s Source) Secrets(ctx context.Context, v volume.Volume) ([]corev1.SecretReference, error) {
	in := s.inputsOf(v)
	var err error
	if in.capabilities, err = s.Capabilities(ctx, in.id.Driver); err != nil {
		in.capabilities = []Capability{csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	}
	for name, pv := range in.volumes {
		if err := s.readVolume(ctx, name, in.id, pv); err != nil {
			return nil, err
		}
	}
	return in.secretRefs(), nil
}
