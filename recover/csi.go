package recover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// ThroughDriver returns a MounterFunc that repeats a volume's CSI requests to its own driver.
func ThroughDriver(drivers *registry.Clients, source registry.RequestSource) MounterFunc {
	return func(ctx context.Context, volume registry.Volume) (Mounter, error) {
		requests, err := source(ctx, volume)
		if err != nil {
			return Mounter{}, err
		}
		d := &driver{id: volume.ID, clients: drivers, requests: requests}
		mounter := Mounter{Mount: d.mount, Unmount: d.unmount, Knows: d.knows, Ready: d.ready, SelfMending: requests.Republished}
		for _, publish := range requests.Publish {
			if publish.GetVolumeCapability().GetBlock() != nil {
				return Mounter{}, skipf(event.BlockBacked, "it is a raw block volume")
			}
			if publish.GetVolumeContext()["csi.storage.k8s.io/ephemeral"] == "true" {
				mounter.Unmount = nil // it would delete the volume
			}
		}
		return mounter, nil
	}
}

// driver is the Mounter of one volume of a CSI driver.
type driver struct {
	id       registry.VolumeID
	clients  *registry.Clients
	requests registry.Requests
	node     csi.NodeClient
}

func (d *driver) knows(m registry.Mount) bool {
	if m.Kind == registry.Staging {
		return d.requests.Stage != nil
	}
	return d.requests.Publish[m.Path] != nil
}

func (d *driver) ready(ctx context.Context) error {
	conn, err := d.clients.Get(ctx, d.id.Driver)
	if err != nil {
		return err
	}
	d.node = csi.NewNodeClient(conn)
	_, err = d.node.NodeGetCapabilities(ctx, &csi.NodeGetCapabilitiesRequest{})
	return d.failure("NodeGetCapabilities", err)
}

func (d *driver) mount(ctx context.Context, m registry.Mount, alt Alternative) error {
	if m.Kind == registry.Staging {
		req := proto.CloneOf(d.requests.Stage)
		req.VolumeContext = alt.apply(req.GetVolumeContext(), req.GetVolumeCapability().GetMount())
		_, err := d.node.NodeStageVolume(ctx, req)
		return d.failure("NodeStageVolume", err)
	}
	req := proto.CloneOf(d.requests.Publish[m.Path])
	req.VolumeContext = alt.apply(req.GetVolumeContext(), req.GetVolumeCapability().GetMount())
	_, err := d.node.NodePublishVolume(ctx, req)
	return d.failure("NodePublishVolume", err)
}

func (d *driver) unmount(ctx context.Context, m registry.Mount) error {
	if m.Kind == registry.Staging {
		_, err := d.node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{
			VolumeId: d.id.Handle, StagingTargetPath: d.requests.Stage.GetStagingTargetPath(),
		})
		return d.failure("NodeUnstageVolume", err)
	}
	_, err := d.node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{
		VolumeId: d.id.Handle, TargetPath: d.requests.Publish[m.Path].GetTargetPath(),
	})
	return d.failure("NodeUnpublishVolume", err)
}

// failure keeps the status code and drops the secrets, which drivers quote in their errors.
func (d *driver) failure(method string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", method, d.requests.Redact(err))
}

// apply returns the alternative's volume context, and sets its options in volume.
func (a Alternative) apply(original map[string]string, volume *csi.VolumeCapability_MountVolume) map[string]string {
	if volume != nil && len(a.MountOptions) > 0 {
		volume.MountFlags = replaceOptions(volume.GetMountFlags(), a.MountOptions)
	}
	if len(a.VolumeContext) == 0 {
		return original
	}
	changed := map[string]string{}
	maps.Copy(changed, original)
	for key, value := range a.VolumeContext {
		if value == nil {
			delete(changed, key)
		} else {
			changed[key] = *value
		}
	}
	return changed
}

// replaceOptions takes lists whose items may each hold several options.
func replaceOptions(original, replacements []string) []string {
	added := strings.Join(replacements, ",")
	kept := slices.DeleteFunc(mount.SplitOptions(strings.Join(original, ",")), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return mount.HasOption(added, name)
	})
	return append(kept, mount.SplitOptions(added)...)
}
