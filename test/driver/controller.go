package driver

import (
	"context"
	"os"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// controllerServer keeps a volume as its backing directory. A volume's ID is its name.
type controllerServer struct {
	csi.UnimplementedControllerServer
	config Config

	mu    sync.Mutex
	sizes map[string]int64
}

var errMissingField = status.Error(codes.InvalidArgument, "the request lacks a required field")

func (s *controllerServer) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	offer := func(offered bool, capability csi.ControllerServiceCapability_RPC_Type) {
		if offered {
			rpc := &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: capability}}
			reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{Type: rpc})
		}
	}
	offer(true, csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME)
	offer(s.config.Attach, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	offer(s.config.MultiWriter, csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	return reply, nil
}

func (s *controllerServer) CreateVolume(_ context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	id, size := req.GetName(), req.GetCapacityRange().GetRequiredBytes()
	if id == "" || len(req.GetVolumeCapabilities()) == 0 {
		return nil, errMissingField
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, exists := s.sizes[id]; exists && old != size {
		return nil, status.Errorf(codes.AlreadyExists, "volume %s exists with %d bytes", id, old)
	}
	if err := os.MkdirAll(s.config.Backing(id), 0o777); err != nil {
		return nil, err
	}
	s.sizes[id] = size
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: size, VolumeContext: req.GetParameters()}}, nil
}

func (s *controllerServer) DeleteVolume(_ context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, errMissingField
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sizes, req.GetVolumeId())
	return &csi.DeleteVolumeResponse{}, os.RemoveAll(s.config.Backing(req.GetVolumeId()))
}

func (s *controllerServer) ValidateVolumeCapabilities(_ context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if req.GetVolumeId() == "" || len(req.GetVolumeCapabilities()) == 0 {
		return nil, errMissingField
	}
	for _, capability := range req.GetVolumeCapabilities() {
		if capability.GetMount() == nil {
			return &csi.ValidateVolumeCapabilitiesResponse{Message: "raw block volumes are not supported"}, nil
		}
	}
	confirmed := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: req.GetVolumeCapabilities()}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}, s.find(req.GetVolumeId())
}

func (s *controllerServer) ControllerPublishVolume(_ context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if req.GetVolumeId() == "" || req.GetNodeId() == "" || req.GetVolumeCapability() == nil {
		return nil, errMissingField
	}
	if req.GetNodeId() != s.config.NodeID {
		return nil, status.Errorf(codes.NotFound, "there is no node %s", req.GetNodeId())
	}
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"attachedTo": req.GetNodeId()}}
	return reply, s.find(req.GetVolumeId())
}

func (*controllerServer) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if req.GetVolumeId() == "" {
		return nil, errMissingField
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (s *controllerServer) find(id string) error {
	if _, err := os.Stat(s.config.Backing(id)); err != nil {
		return status.Errorf(codes.NotFound, "finding volume %s: %v", id, err)
	}
	return nil
}
