package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/csi-medic/csi-medic/test/driver"
)

const volDataFile = "vol_data.json"

// volData is the file that kubelet keeps beside each mount point.
type volData struct {
	AttachmentID string `json:"attachmentID,omitempty"`
	Driver       string `json:"driverName"`
	Node         string `json:"nodeName,omitempty"`
	SpecVolID    string `json:"specVolID,omitempty"`
	Handle       string `json:"volumeHandle"`
	Lifecycle    string `json:"volumeLifecycleMode,omitempty"`
}

func (d volData) writeBeside(mountPoint string) error {
	dir := filepath.Dir(mountPoint)
	text, err := json.Marshal(d)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", volDataFile, err)
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, volDataFile), append(text, '\n'), 0o644)
}

// removeMountDir removes a mount point and what kubelet put around it. It fails if anything else is there.
func removeMountDir(mountPoint string) error {
	dir := filepath.Dir(mountPoint)
	for _, path := range []string{mountPoint, filepath.Join(dir, volDataFile), dir} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (v *Volume) capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.MountFlags}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
	}
}

// stage counts a pod as a user, and stages the volume if that is still to do.
func (v *Volume) stage(p *Pod) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.users[p] = struct{}{}
	if v.staged || v.StagingPath == "" {
		return nil
	}
	if err := os.MkdirAll(v.StagingPath, 0o750); err != nil {
		return err
	}
	if err := (volData{Driver: v.driver.Name, Handle: v.Handle}).writeBeside(v.StagingPath); err != nil {
		return err
	}
	err := call(v.driver, csi.NodeClient.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: v.Handle, StagingTargetPath: v.StagingPath, VolumeCapability: v.capability(),
		VolumeContext: v.Context, PublishContext: v.PublishContext, Secrets: v.StageSecrets,
	})
	v.staged = err == nil
	return err
}

func (v *Volume) publish(p *Pod, claim Claim) error {
	data := volData{
		AttachmentID: "csi-" + digest(v.Handle+v.driver.Name+Name), Driver: v.driver.Name,
		Node: Name, SpecVolID: v.Name, Handle: v.Handle, Lifecycle: "Persistent",
	}
	context := map[string]string{}
	maps.Copy(context, v.Context)
	maps.Copy(context, claim.Context)
	if v.inline {
		data.Lifecycle, context[driver.KeyEphemeral] = "Ephemeral", "true"
	}
	if err := data.writeBeside(p.Target(v)); err != nil {
		return err
	}
	return call(v.driver, csi.NodeClient.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: v.Handle, StagingTargetPath: v.StagingPath, TargetPath: p.Target(v), VolumeCapability: v.capability(),
		Readonly: claim.ReadOnly, VolumeContext: context, PublishContext: v.PublishContext, Secrets: v.PublishSecrets,
	})
}

func (v *Volume) unpublish(p *Pod) error {
	req := &csi.NodeUnpublishVolumeRequest{VolumeId: v.Handle, TargetPath: p.Target(v)}
	if err := call(v.driver, csi.NodeClient.NodeUnpublishVolume, req); err != nil {
		return err
	}
	return removeMountDir(p.Target(v))
}

// unstage forgets a pod, and unstages the volume if that was its last user.
func (v *Volume) unstage(p *Pod) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.users, p)
	if len(v.users) > 0 || v.StagingPath == "" {
		return nil
	}
	v.staged = false
	req := &csi.NodeUnstageVolumeRequest{VolumeId: v.Handle, StagingTargetPath: v.StagingPath}
	if err := call(v.driver, csi.NodeClient.NodeUnstageVolume, req); err != nil {
		return err
	}
	return removeMountDir(v.StagingPath)
}
