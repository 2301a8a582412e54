package requests

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-medic/csi-medic/internal/kube/pods"
	"github.com/csi-medic/csi-medic/internal/sys/kubeletdir"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// inputs is all that kubelet makes a volume's requests from.
type inputs struct {
	id                volume.ID
	node, stagingPath string
	users             []user

	driver       storagev1.CSIDriverSpec
	capabilities []Capability
	// volumes is by name. Several PersistentVolumes may have one handle; an inline volume has none.
	volumes    map[string]*corev1.PersistentVolume
	secrets    map[corev1.SecretReference]*corev1.Secret
	attachment storagev1.VolumeAttachment
}

// user is a pod and its target path.
type user struct {
	pod    *pods.Pod
	target volume.Mount
}

// terms is what a PersistentVolume and an inline volume both say about one pod's mount.
type terms struct {
	fsType                     string
	attributes                 map[string]string
	options                    []string
	mode                       corev1.PersistentVolumeAccessMode
	readOnly                   bool
	stageSecret, publishSecret *corev1.SecretReference
	staged                     bool
}

// termsOf reports false if the pod's spec does not have the volume.
func (in *inputs) termsOf(u user) (t terms, ok bool) {
	t.mode = corev1.ReadWriteOnce
	if u.target.Ephemeral {
		source := u.pod.Inline[u.target.Name]
		if source == nil || source.Driver != in.id.Driver {
			return t, false
		}
		t.attributes, t.readOnly = source.VolumeAttributes, isSet(source.ReadOnly)
		if source.FSType != nil {
			t.fsType = *source.FSType
		}
		if ref := source.NodePublishSecretRef; ref != nil {
			t.publishSecret = &corev1.SecretReference{Namespace: u.pod.Namespace, Name: ref.Name}
		}
		return t, true
	}

	spec := in.volumes[u.target.Name].Spec
	if spec.ClaimRef == nil || spec.ClaimRef.Namespace != u.pod.Namespace {
		return t, false
	}
	t.readOnly, ok = u.pod.Claims[spec.ClaimRef.Name]
	t.fsType, t.attributes, t.options, t.publishSecret = spec.CSI.FSType, spec.CSI.VolumeAttributes, spec.MountOptions, spec.CSI.NodePublishSecretRef
	if len(spec.AccessModes) > 0 {
		t.mode = spec.AccessModes[0]
	}
	if t.staged = in.can(csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME); t.staged {
		t.stageSecret = spec.CSI.NodeStageSecretRef
	}
	return t, ok
}

func (in *inputs) can(c Capability) bool { return slices.Contains(in.capabilities, c) }

func (in *inputs) secretRefs() (refs []corev1.SecretReference) {
	for _, u := range in.users {
		t, ok := in.termsOf(u)
		for _, ref := range []*corev1.SecretReference{t.stageSecret, t.publishSecret} {
			if ok && ref != nil {
				refs = append(refs, *ref)
			}
		}
	}
	return refs
}

func (in *inputs) requests() (volume.Requests, error) {
	requests := volume.Requests{Publish: map[string]*csi.NodePublishVolumeRequest{}}
	// Kubelet staged the volume for the first pod that came, and with that pod's fsGroup.
	slices.SortStableFunc(in.users, func(a, b user) int { return a.pod.Created.Compare(b.pod.Created) })
	for _, u := range in.users {
		t, ok := in.termsOf(u)
		if !ok {
			continue
		}
		publish := &csi.NodePublishVolumeRequest{
			VolumeId: in.id.Handle, TargetPath: u.target.Path, Readonly: t.readOnly,
			VolumeCapability: in.capability(t, u.pod, u.target.Path), VolumeContext: in.withPodInfo(t.attributes, u),
			PublishContext: in.attachment.Status.AttachmentMetadata, Secrets: in.secret(t.publishSecret),
		}
		requests.Publish[u.target.Path] = publish
		if !t.staged {
			continue
		}
		if publish.StagingTargetPath = in.stagingPath; requests.Stage == nil {
			requests.Stage = &csi.NodeStageVolumeRequest{
				VolumeId: in.id.Handle, StagingTargetPath: in.stagingPath,
				VolumeCapability: in.capability(t, u.pod, in.stagingPath), VolumeContext: t.attributes,
				PublishContext: in.attachment.Status.AttachmentMetadata, Secrets: in.secret(t.stageSecret),
			}
		}
	}
	if len(requests.Publish) == 0 {
		return requests, fmt.Errorf("%w: no pod's spec leads to the volume that is mounted", volume.ErrNoRequest)
	}
	return requests, nil
}

func (in *inputs) capability(t terms, p *pods.Pod, path string) *csi.VolumeCapability {
	mount := &csi.VolumeCapability_MountVolume{FsType: t.fsType, MountFlags: slices.Clone(t.options)}
	data, _ := kubeletdir.ReadData(path) // without it kubelet is done with the path, which will not be mounted
	if label := data.SELinuxContext; label != "" {
		mount.MountFlags = append(mount.MountFlags, fmt.Sprintf("context=%q", label))
	}
	if p.FSGroup != nil && in.can(csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP) {
		mount.VolumeMountGroup = strconv.FormatInt(*p.FSGroup, 10)
	}
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: mount},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: in.accessMode(t.mode)},
	}
}

func (in *inputs) accessMode(mode corev1.PersistentVolumeAccessMode) csi.VolumeCapability_AccessMode_Mode {
	switch {
	case mode == corev1.ReadOnlyMany:
		return csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case mode == corev1.ReadWriteMany:
		return csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case !in.can(csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER):
		return csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	case mode == corev1.ReadWriteOncePod:
		return csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	default:
		return csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	}
}

// withPodInfo sets the pod's keys last, so that an inline volume's attributes cannot forge them.
func (in *inputs) withPodInfo(attributes map[string]string, u user) map[string]string {
	if !isSet(in.driver.PodInfoOnMount) {
		return attributes
	}
	merged := map[string]string{}
	maps.Copy(merged, attributes)
	merged["csi.storage.k8s.io/pod.name"] = u.pod.Name
	merged["csi.storage.k8s.io/pod.namespace"] = u.pod.Namespace
	merged["csi.storage.k8s.io/pod.uid"] = u.pod.UID
	merged["csi.storage.k8s.io/serviceAccount.name"] = u.pod.ServiceAccount
	merged["csi.storage.k8s.io/ephemeral"] = strconv.FormatBool(u.target.Ephemeral)
	return merged
}

func (in *inputs) secret(ref *corev1.SecretReference) map[string]string {
	if ref == nil {
		return nil
	}
	values := map[string]string{}
	for key, value := range in.secrets[*ref].Data {
		values[key] = string(value)
	}
	return values
}
