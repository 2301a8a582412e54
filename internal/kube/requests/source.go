package requests

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csi-medic/csi-medic/internal/kube"
	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Capability is something that a driver's node service says it can do.
type Capability = csi.NodeServiceCapability_RPC_Type

// Source rebuilds a volume's requests from the API server, as kubelet built them.
// Each attempt reads the PersistentVolume and the Secrets anew.
type Source struct {
	Client     *kube.Client
	Pods       *pods.Cache
	KubeletDir string
	// Drivers may be nil.
	Drivers *DriverReads
	// Capabilities asks a driver, as kubelet does before each call.
	Capabilities func(ctx context.Context, driver string) ([]Capability, error)
	Policy       func() repair.Policy
}

// AskDrivers returns a Source.Capabilities.
func AskDrivers(drivers *clients.Cache) func(context.Context, string) ([]Capability, error) {
	return func(ctx context.Context, driver string) ([]Capability, error) {
		conn, err := drivers.Get(ctx, driver)
		if err != nil {
			return nil, fmt.Errorf("reaching driver %s: %w", driver, err)
		}
		reply, err := csi.NewNodeClient(conn).NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
		if err != nil {
			return nil, fmt.Errorf("asking driver %s for its capabilities: %w", driver, err)
		}
		var capabilities []Capability
		for _, c := range reply.GetCapabilities() {
			capabilities = append(capabilities, c.GetRpc().GetType())
		}
		return capabilities, nil
	}
}

// Requests is a volume.RequestSource. It makes two rounds of calls, each side by side.
func (s Source) Requests(ctx context.Context, v volume.Volume) (volume.Requests, error) {
	in := s.inputsOf(v)
	if len(in.users) == 0 {
		if !s.Pods.Synced() {
			return volume.Requests{}, errors.New("the volume's pods are not known while the API server is away")
		}
		return volume.Requests{}, fmt.Errorf("%w: the API server has none of the volume's pods on node %s", volume.ErrNoRequest, in.node)
	}

	var driverErr error
	var round errgroup.Group
	round.Go(func() error {
		in.driver, driverErr = s.Drivers.share(ctx, v.ID.Driver, v.Since, func() (storagev1.CSIDriverSpec, error) { return s.readDriver(ctx, v.ID.Driver) })
		return nil
	})
	round.Go(func() (err error) { in.capabilities, err = s.Capabilities(ctx, in.id.Driver); return err })
	for name, pv := range in.volumes {
		round.Go(func() error { return s.readVolume(ctx, name, in.id, pv) })
	}
	err := round.Wait()
	// A driver that repairs the host itself needs nothing else, so no other failure counts.
	republished, remounts := isSet(in.driver.RequiresRepublish), s.Policy().Drivers[in.id.Driver].Repair == repair.Remount
	switch {
	case len(in.driver.TokenRequests) > 0 && !remounts: // Azure's drivers always ask, though few of their volumes use a token
		return volume.Requests{}, fmt.Errorf("%w, which only kubelet may ask for; if its volumes mount without one, set repair: remount for the driver", volume.ErrNeedsTokens)
	case republished && !remounts:
		return volume.Requests{Republished: true}, nil
	case driverErr != nil || err != nil:
		return volume.Requests{}, cmp.Or(driverErr, err)
	}

	if err := s.readCredentials(ctx, in); err != nil {
		return volume.Requests{}, err
	}
	requests, err := in.requests()
	requests.Republished = republished
	return requests, err
}

func (s Source) inputsOf(v volume.Volume) *inputs {
	in := &inputs{
		id: v.ID, node: s.Client.Node(), stagingPath: kubeletdir.StagingPath(s.KubeletDir, v.ID.Driver, v.ID.Handle),
		volumes: map[string]*corev1.PersistentVolume{}, secrets: map[corev1.SecretReference]*corev1.Secret{},
	}
	for _, m := range v.Mounts {
		if m.Kind == volume.Staging {
			in.stagingPath = m.Path
		} else if found := s.Pods.Get(m.Pod.UID); found != nil {
			in.users = append(in.users, user{pod: found, target: m})
			if !m.Ephemeral {
				in.volumes[m.Name] = &corev1.PersistentVolume{}
			}
		}
	}
	return in
}

// readDriver returns the zero spec for a driver with no CSIDriver object, which gives kubelet's defaults.
func (s Source) readDriver(ctx context.Context, name string) (storagev1.CSIDriverSpec, error) {
	var driver storagev1.CSIDriver
	if err := s.Client.Get(ctx, kube.GetDriver(), name, &driver); err != nil && !apierrors.IsNotFound(err) {
		return driver.Spec, err
	}
	return driver.Spec, nil
}

func (s Source) readVolume(ctx context.Context, name string, id volume.ID, pv *corev1.PersistentVolume) error {
	err := s.Client.Get(ctx, kube.GetVolume(), name, pv)
	if err == nil {
		s.Pods.NoteVolume(name, pv)
	}
	switch source := pv.Spec.CSI; {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: there is no PersistentVolume %s", volume.ErrNoRequest, name)
	case err != nil:
		return err
	case source == nil:
		return fmt.Errorf("%w: PersistentVolume %s is of an in-tree type, which only kubelet can translate", volume.ErrNoRequest, name)
	case source.Driver != id.Driver || source.VolumeHandle != id.Handle:
		return fmt.Errorf("%w: PersistentVolume %s is no longer the volume that is mounted", volume.ErrNoRequest, name)
	}
	return nil
}

// readCredentials reads each Secret once, and the attachment.
func (s Source) readCredentials(ctx context.Context, in *inputs) error {
	round, ctx := errgroup.WithContext(ctx)
	for _, ref := range in.secretRefs() {
		if in.secrets[ref] == nil {
			secret := &corev1.Secret{}
			in.secrets[ref] = secret
			round.Go(func() error { return s.Client.Get(ctx, kube.GetSecret(ref.Namespace), ref.Name, secret) })
		}
	}
	if required := in.driver.AttachRequired; len(in.volumes) > 0 && (required == nil || *required) {
		name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(in.id.Handle+in.id.Driver+in.node)))
		round.Go(func() error {
			err := s.Client.Get(ctx, kube.GetAttachment(), name, &in.attachment)
			if err == nil && (!in.attachment.Status.Attached || in.attachment.DeletionTimestamp != nil) {
				return fmt.Errorf("VolumeAttachment %s says that the volume is detached from this node, or about to be", name)
			}
			return err
		})
	}
	return round.Wait()
}

func isSet(flag *bool) bool { return flag != nil && *flag }
