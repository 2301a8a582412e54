package driver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (s *nodeServer) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: s.config.NodeID}, nil
}

func (s *nodeServer) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	offer := func(offered bool, capability csi.NodeServiceCapability_RPC_Type) {
		if offered {
			rpc := &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: capability}}
			reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{Type: rpc})
		}
	}
	offer(s.config.Mode.Stages(), csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)
	offer(s.config.Stats || s.config.Condition, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS)
	offer(s.config.Condition, csi.NodeServiceCapability_RPC_VOLUME_CONDITION)
	offer(s.config.MountGroup, csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)
	offer(s.config.MultiWriter, csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	return reply, nil
}

// NodeGetVolumeStats asks the filesystem itself, so it hangs with a hung one.
func (s *nodeServer) NodeGetVolumeStats(_ context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if !s.config.Stats && !s.config.Condition {
		return nil, status.Error(codes.Unimplemented, "stats are switched off")
	}
	path := req.GetVolumePath()
	if req.GetVolumeId() == "" || path == "" {
		return nil, errMissingField
	}
	if _, mounted := mountAt(path); !mounted {
		return nil, status.Errorf(codes.NotFound, "nothing is mounted on %s", path)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		message := "driver's statfs failed: " + err.Error()
		if !s.config.Condition {
			return nil, status.Error(codes.Internal, message)
		}
		return &csi.NodeGetVolumeStatsResponse{VolumeCondition: &csi.VolumeCondition{Abnormal: true, Message: message}}, nil
	}
	bytes := func(blocks uint64) int64 { return int64(blocks) * fs.Bsize }
	reply := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(fs.Blocks), Available: bytes(fs.Bavail), Used: bytes(fs.Blocks - fs.Bfree)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(fs.Files), Available: int64(fs.Ffree), Used: int64(fs.Files - fs.Ffree)},
	}}
	if s.config.Condition {
		reply.VolumeCondition = &csi.VolumeCondition{Message: "driver's statfs succeeded"}
	}
	return reply, nil
}
