package recover

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/clients"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// ThroughDriver returns a MounterFunc that repeats a volume's CSI requests to its own driver.
func ThroughDriver(drivers *clients.Cache, source volume.RequestSource) MounterFunc {
	return func(ctx context.Context, v volume.Volume) (Mounter, error) {
		requests, err := source(ctx, v)
		if err != nil {
			return Mounter{}, err
		}
		d := &driver{id: v.ID, clients: drivers, requests: requests}
		mounter := Mounter{Mount: d.mount, Unmount: d.unmount, Knows: d.knows, Ready: d.ready, Credentials: d.credentials, SelfMending: requests.Republished}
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
	id       volume.ID
	clients  *clients.Cache
	requests volume.Requests
	node     csi.NodeClient
}

func (d *driver) knows(m volume.Mount) bool {
	if m.Kind == volume.Staging {
		return d.requests.Stage != nil
	}
	return d.requests.Publish[m.Path] != nil
}

// credentials covers the context and the options too, since tokens and passwords are put there.
func (d *driver) credentials(m volume.Mount) string {
	var req interface {
		GetSecrets() map[string]string
		GetVolumeContext() map[string]string
		GetVolumeCapability() *csi.VolumeCapability
	} = d.requests.Publish[m.Path]
	if m.Kind == volume.Staging {
		req = d.requests.Stage
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", req.GetSecrets(), req.GetVolumeContext(), req.GetVolumeCapability().GetMount().GetMountFlags()))
	return hex.EncodeToString(sum[:])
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

func (d *driver) mount(ctx context.Context, m volume.Mount, alt Alternative) error {
	if m.Kind == volume.Staging {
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

func (d *driver) unmount(ctx context.Context, m volume.Mount) error {
	if m.Kind == volume.Staging {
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

// apply returns the alternative's volume context, and sets its options in mnt.
func (a Alternative) apply(original map[string]string, mnt *csi.VolumeCapability_MountVolume) map[string]string {
	if mnt != nil && (len(a.MountOptions) > 0 || len(a.VolumeContext) > 0) {
		mnt.MountFlags = a.replaceOptions(mnt.GetMountFlags())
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

// replaceOptions takes a list whose items may each hold several options. It also drops an option that is named
// like a key of the alternative's context: the EFS driver turns mounttargetip into one, and lets the volume's own win.
func (a Alternative) replaceOptions(original []string) []string {
	added := strings.Join(a.MountOptions, ",")
	kept := slices.DeleteFunc(mount.SplitOptions(strings.Join(original, ",")), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return mount.HasOption(added, name) ||
			slices.ContainsFunc(slices.Collect(maps.Keys(a.VolumeContext)), func(key string) bool { return strings.EqualFold(key, strings.TrimSpace(name)) })
	})
	return append(kept, mount.SplitOptions(added)...)
}
