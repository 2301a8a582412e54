package kube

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

	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry"
)

// Capability is something that a driver's node service says it can do.
type Capability = csi.NodeServiceCapability_RPC_Type

// Source rebuilds a volume's requests from the API server, as kubelet built them.
// It keeps nothing, so each attempt has the Secrets' current values.
type Source struct {
	Pods       *Pods
	KubeletDir string
	// Capabilities asks a driver, as kubelet does before each call.
	Capabilities func(ctx context.Context, driver string) ([]Capability, error)
	Policy       func() repair.Policy
}

// AskDrivers returns a Source.Capabilities.
func AskDrivers(drivers *registry.Clients) func(context.Context, string) ([]Capability, error) {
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

// Requests is a registry.RequestSource. It makes two rounds of calls, each side by side.
func (s Source) Requests(ctx context.Context, volume registry.Volume) (registry.Requests, error) {
	in := s.inputsOf(volume)
	if len(in.users) == 0 {
		if !s.Pods.current() {
			return registry.Requests{}, errors.New("the volume's pods are not known while the API server is away")
		}
		return registry.Requests{}, fmt.Errorf("%w: the API server has none of the volume's pods on node %s", registry.ErrNoRequest, in.node)
	}

	var driverErr error
	var round errgroup.Group
	round.Go(func() error { in.driver, driverErr = s.readDriver(ctx, in.id.Driver); return nil })
	round.Go(func() (err error) { in.capabilities, err = s.Capabilities(ctx, in.id.Driver); return err })
	for name, pv := range in.volumes {
		round.Go(func() error { return s.readVolume(ctx, name, in.id, pv) })
	}
	err := round.Wait()
	// A driver that mends the host itself needs nothing else, so no other failure counts.
	republished := isSet(in.driver.RequiresRepublish)
	switch {
	case len(in.driver.TokenRequests) > 0:
		return registry.Requests{}, fmt.Errorf("%w, which only kubelet may ask for", registry.ErrNeedsTokens)
	case republished && s.Policy().Drivers[in.id.Driver].Repair != repair.Remount:
		return registry.Requests{Republished: true}, nil
	case driverErr != nil || err != nil:
		return registry.Requests{}, cmp.Or(driverErr, err)
	}

	if err := s.readCredentials(ctx, in); err != nil {
		return registry.Requests{}, err
	}
	requests, err := in.requests()
	requests.Republished = republished
	return requests, err
}

func (s Source) inputsOf(volume registry.Volume) *inputs {
	in := &inputs{
		id: volume.ID, node: s.Pods.client.node, stagingPath: kubeletdir.StagingPath(s.KubeletDir, volume.ID.Driver, volume.ID.Handle),
		volumes: map[string]*corev1.PersistentVolume{}, secrets: map[corev1.SecretReference]*corev1.Secret{},
	}
	for _, m := range volume.Mounts {
		if m.Kind == registry.Staging {
			in.stagingPath = m.Path
		} else if found := s.Pods.get(m.Pod.UID); found != nil {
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
	if err := s.Pods.client.get(ctx, getDriver(), name, &driver); err != nil && !apierrors.IsNotFound(err) {
		return driver.Spec, err
	}
	return driver.Spec, nil
}

func (s Source) readVolume(ctx context.Context, name string, id registry.VolumeID, pv *corev1.PersistentVolume) error {
	err := s.Pods.client.get(ctx, getVolume(), name, pv)
	switch source := pv.Spec.CSI; {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: there is no PersistentVolume %s", registry.ErrNoRequest, name)
	case err != nil:
		return err
	case source == nil:
		return fmt.Errorf("%w: PersistentVolume %s is of an in-tree type, which only kubelet can translate", registry.ErrNoRequest, name)
	case source.Driver != id.Driver || source.VolumeHandle != id.Handle:
		return fmt.Errorf("%w: PersistentVolume %s is no longer the volume that is mounted", registry.ErrNoRequest, name)
	}
	return nil
}

// readCredentials reads each Secret once, and the attachment.
func (s Source) readCredentials(ctx context.Context, in *inputs) error {
	client := s.Pods.client
	round, ctx := errgroup.WithContext(ctx)
	for _, ref := range in.secretRefs() {
		if in.secrets[ref] == nil {
			secret := &corev1.Secret{}
			in.secrets[ref] = secret
			round.Go(func() error { return client.get(ctx, getSecret(ref.Namespace), ref.Name, secret) })
		}
	}
	if required := in.driver.AttachRequired; len(in.volumes) > 0 && (required == nil || *required) {
		name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(in.id.Handle+in.id.Driver+in.node)))
		round.Go(func() error {
			err := client.get(ctx, getAttachment(), name, &in.attachment)
			if err == nil && (!in.attachment.Status.Attached || in.attachment.DeletionTimestamp != nil) {
				return fmt.Errorf("VolumeAttachment %s says that the volume is detached from this node, or about to be", name)
			}
			return err
		})
	}
	return round.Wait()
}

func isSet(flag *bool) bool { return flag != nil && *flag }
