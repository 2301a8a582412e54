package intercept

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/requests"
	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// These pass the caller's own bytes on, but for a request to mount a volume that has failed over.

func (n *Node) stage(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeStageVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	return n.mounting(ctx, req.GetVolumeId(), req.GetStagingTargetPath(), &req, raw, next, requests.Record{
		Kind: volume.Staging, Block: req.GetVolumeCapability().GetBlock() != nil,
		Secret: volume.Requests{Stage: &req}.HoldSecrets(),
	})
}

func (n *Node) publish(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodePublishVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	return n.mounting(ctx, req.GetVolumeId(), req.GetTargetPath(), &req, raw, next, requests.Record{
		Kind: volume.Target, Block: req.GetVolumeCapability().GetBlock() != nil,
		Secret: volume.Requests{Publish: map[string]*csi.NodePublishVolumeRequest{"": &req}}.HoldSecrets(),
	})
}

func (n *Node) unstage(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeUnstageVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	call := registry.Call{Kind: volume.Staging, Path: req.GetStagingTargetPath(), Teardown: true}
	return n.guarded(ctx, req.GetVolumeId(), call, func(id volume.ID) ([]byte, error) {
		reply, err := next(ctx, raw)
		if err == nil {
			n.forget(id, call.Path)
		}
		return reply, err
	})
}

func (n *Node) unpublish(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeUnpublishVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	call := registry.Call{Kind: volume.Target, Path: req.GetTargetPath(), Teardown: true}
	return n.guarded(ctx, req.GetVolumeId(), call, func(id volume.ID) ([]byte, error) {
		// First, so that no successor mounts again for a pod that is going away.
		n.forget(id, call.Path)
		return next(ctx, raw)
	})
}

// expand changes no mount, but must not meet a path that a repair has unmounted.
func (n *Node) expand(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeExpandVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	s, err := n.stored(ctx, req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	m, known := s.volume.MountAt(req.GetVolumePath())
	if !known {
		return next(ctx, raw)
	}
	return n.guarded(ctx, req.GetVolumeId(), registry.Call{Kind: m.Kind, Path: m.Path}, func(volume.ID) ([]byte, error) {
		return next(ctx, raw)
	})
}

func (n *Node) mounting(ctx context.Context, handle, path string, req proto.Message, raw []byte, next forward.Next, r requests.Record) ([]byte, error) {
	call := registry.Call{Kind: r.Kind, Path: path}
	if r.Block { // a raw block volume is neither watched nor repaired
		call.Path = ""
	}
	return n.guarded(ctx, handle, call, func(id volume.ID) ([]byte, error) {
		if handle == "" || path == "" {
			return next(ctx, raw)
		}
		changed, succeeded := n.route(registry.Call{Volume: id, Kind: r.Kind, Path: path}, req)
		sent := raw // which is what is recorded in any case
		if changed != nil {
			var err error
			if sent, err = proto.Marshal(changed); err != nil {
				return nil, status.Errorf(codes.Internal, "encoding the request for the server that volume %q has failed over to: %v", handle, err)
			}
		}
		reply, err := next(ctx, sent)
		if err != nil {
			return reply, err
		}
		defer succeeded()
		if !r.Block {
			point, _ := mount.Stat(path)
			r.Request, r.Mounted = raw, point.Mounted
		}
		n.records.Remember(id, path, r)
		return reply, nil
	})
}

func (n *Node) forget(id volume.ID, path string) {
	n.records.Forget(id, path)
	n.answers.forget(volumePath{id.Handle, path})
}

// guarded runs one of kubelet's calls with repairs and probes held off.
func (n *Node) guarded(ctx context.Context, handle string, call registry.Call, do func(volume.ID) ([]byte, error)) ([]byte, error) {
	driver, err := n.awaitIdentity(ctx)
	if err != nil {
		return nil, err
	}
	call.Volume = volume.ID{Driver: driver.name, Handle: handle}
	if handle == "" || call.Path == "" { // nothing to guard
		return do(call.Volume)
	}
	end, err := n.volumes.Begin(ctx, call)
	if err != nil {
		return nil, status.Error(codes.Aborted, err.Error())
	}
	succeeded := false
	defer func() { end(succeeded) }() // also if a driver in this process panics, and recovers
	reply, err := do(call.Volume)
	succeeded = err == nil
	return reply, err
}
