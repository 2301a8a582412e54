package csiproxy

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry"
)

// These pass the caller's own bytes on. What is decoded is only read.

func (p *Proxy) stage(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeStageVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	return p.mounting(ctx, req.GetVolumeId(), req.GetStagingTargetPath(), raw, next, recorded{
		Kind: registry.Staging, Block: req.GetVolumeCapability().GetBlock() != nil,
		secret: registry.Requests{Stage: &req}.HoldSecrets(),
	})
}

func (p *Proxy) publish(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodePublishVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	return p.mounting(ctx, req.GetVolumeId(), req.GetTargetPath(), raw, next, recorded{
		Kind: registry.Target, Block: req.GetVolumeCapability().GetBlock() != nil,
		secret: registry.Requests{Publish: map[string]*csi.NodePublishVolumeRequest{"": &req}}.HoldSecrets(),
	})
}

func (p *Proxy) unstage(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeUnstageVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	call := registry.Call{Kind: registry.Staging, Path: req.GetStagingTargetPath(), Teardown: true}
	return p.guarded(ctx, req.GetVolumeId(), call, func(id registry.VolumeID) ([]byte, error) {
		reply, err := next(ctx, raw)
		if err == nil {
			p.records.forget(id, call.Path)
		}
		return reply, err
	})
}

func (p *Proxy) unpublish(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeUnpublishVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	call := registry.Call{Kind: registry.Target, Path: req.GetTargetPath(), Teardown: true}
	return p.guarded(ctx, req.GetVolumeId(), call, func(id registry.VolumeID) ([]byte, error) {
		// First, so that no successor mounts again for a pod that is going away.
		p.records.forget(id, call.Path)
		return next(ctx, raw)
	})
}

// expand changes no mount, but must not meet a path that a repair has bared.
func (p *Proxy) expand(ctx context.Context, raw []byte, next forward.Next) ([]byte, error) {
	var req csi.NodeExpandVolumeRequest
	if decode(raw, &req) != nil {
		return next(ctx, raw)
	}
	volume, _ := p.volumes.Get(registry.VolumeID{Driver: p.identity().name, Handle: req.GetVolumeId()})
	m, known := volume.MountAt(req.GetVolumePath())
	if !known {
		return next(ctx, raw)
	}
	return p.guarded(ctx, req.GetVolumeId(), registry.Call{Kind: m.Kind, Path: m.Path}, func(registry.VolumeID) ([]byte, error) {
		return next(ctx, raw)
	})
}

func (p *Proxy) mounting(ctx context.Context, handle, path string, raw []byte, next forward.Next, r recorded) ([]byte, error) {
	call := registry.Call{Kind: r.Kind, Path: path}
	if r.Block { // a raw block volume is neither watched nor repaired
		call.Path = ""
	}
	return p.guarded(ctx, handle, call, func(id registry.VolumeID) ([]byte, error) {
		reply, err := next(ctx, raw)
		if err != nil || handle == "" || path == "" {
			return reply, err
		}
		if !r.Block {
			point, _ := mount.Stat(path)
			r.Request, r.Mounted = raw, point.Mounted
		}
		p.records.remember(id, path, r)
		return reply, nil
	})
}

// guarded runs one of kubelet's calls with repairs and probes held off.
func (p *Proxy) guarded(ctx context.Context, handle string, call registry.Call, do func(registry.VolumeID) ([]byte, error)) ([]byte, error) {
	driver, err := p.awaitIdentity(ctx)
	if err != nil {
		return nil, err
	}
	call.Volume = registry.VolumeID{Driver: driver.name, Handle: handle}
	if handle == "" || call.Path == "" { // nothing to guard
		return do(call.Volume)
	}
	end, err := p.volumes.Begin(ctx, call)
	if err != nil {
		return nil, status.Error(codes.Aborted, err.Error())
	}
	reply, err := do(call.Volume)
	end(err == nil)
	return reply, err
}
