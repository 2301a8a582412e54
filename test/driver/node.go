package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/test/filesystem"
)

type nodeServer struct {
	csi.UnimplementedNodeServer
	config  Config
	daemons *daemons
	rcd     rcd
	locks   sync.Map // of *sync.Mutex, by volume ID or path

	mu     sync.Mutex
	memory map[string]placement // what the driver believes is mounted, by path
}

// placement is one mount that the driver was asked for.
type placement struct {
	volumeID string
	path     string
	bindFrom string // the staging path, if the mount is a bind of it
	readOnly bool
	alone    bool // the volume may have no other target
	secrets  map[string]string
	options  *csi.VolumeCapability_MountVolume
	context  map[string]string
	hold     filesystem.Step // where a FUSE daemon waits, for holdFor
	holdFor  time.Duration
}

func (s *nodeServer) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if !s.config.Mode.Stages() {
		return nil, status.Errorf(codes.Unimplemented, "mode %s has no staging", s.config.Mode)
	}
	return &csi.NodeStageVolumeResponse{}, s.place(ctx, req.GetPublishContext(), placement{
		volumeID: req.GetVolumeId(), path: req.GetStagingTargetPath(), secrets: req.GetSecrets(),
		options: req.GetVolumeCapability().GetMount(), context: req.GetVolumeContext(),
	})
}

func (s *nodeServer) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	p := placement{
		volumeID: req.GetVolumeId(), path: req.GetTargetPath(), readOnly: req.GetReadonly(), secrets: req.GetSecrets(),
		options: req.GetVolumeCapability().GetMount(), context: req.GetVolumeContext(),
	}
	p.alone = req.GetVolumeCapability().GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	if s.config.Mode.Stages() && !p.ephemeral() {
		if p.bindFrom = req.GetStagingTargetPath(); p.bindFrom == "" {
			return nil, errMissingField
		}
	}
	err := s.place(ctx, req.GetPublishContext(), p)
	if err != nil && s.config.Mode == NFS && status.Code(err) != codes.Aborted {
		_ = unix.Rmdir(p.path) // as the EFS driver does
	}
	return &csi.NodePublishVolumeResponse{}, err
}

func (s *nodeServer) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	target := req.GetTargetPath()
	if has(ctx, CheckFirst) {
		_ = unix.Statfs(target, new(unix.Statfs_t))
	}
	if has(ctx, Wipe) {
		entries, _ := os.ReadDir(target)
		for _, entry := range entries {
			_ = os.RemoveAll(filepath.Join(target, entry.Name()))
		}
	}
	if err := s.remove(req.GetVolumeId(), target); err != nil {
		return nil, err
	}
	if err := os.Remove(target); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, fmt.Errorf("removing %s: %w", target, err)
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (s *nodeServer) NodeUnstageVolume(_ context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, s.remove(req.GetVolumeId(), req.GetStagingTargetPath())
}

func (p placement) ephemeral() bool { return p.context[KeyEphemeral] == "true" }

// place mounts p, unless something is mounted there.
func (s *nodeServer) place(ctx context.Context, publishContext map[string]string, p placement) error {
	if p.volumeID == "" || p.path == "" || p.options == nil || s.config.Attach && !p.ephemeral() && len(publishContext) == 0 {
		return errMissingField
	}
	unlock, err := s.lock(p.volumeID, p.path)
	if err != nil {
		return err
	}
	defer unlock()

	remembered, err := s.remembers(p)
	if err != nil {
		return err
	}
	if remembered && has(ctx, FromMemory) || has(ctx, MountNothing) {
		return nil
	}
	if _, mounted := mountAt(p.path); !mounted || has(ctx, MountAgain) || s.config.Mode == Rcd {
		if err := s.arrange(ctx, p); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.memory[p.path] = p
	return nil
}

// remembers reports whether the driver has mounted p before, and refuses a single writer's second target.
func (s *nodeServer) remembers(p placement) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.alone {
		for _, other := range s.memory {
			if other.alone && other.volumeID == p.volumeID && other.path != p.path {
				return false, status.Errorf(codes.FailedPrecondition, "volume %s has a single writer at %s", p.volumeID, other.path)
			}
		}
	}
	_, remembered := s.memory[p.path]
	return remembered, nil
}

// remove unmounts all that is mounted on path, dead or alive.
func (s *nodeServer) remove(volumeID, path string) error {
	if volumeID == "" || path == "" {
		return errMissingField
	}
	unlock, err := s.lock(volumeID, path)
	if err != nil {
		return err
	}
	defer unlock()
	if err := UnmountAll(path); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.memory, path)
	return nil
}

// lock waits for a volume. In NFS mode it locks the one path, and refuses a busy one, as the NFS driver does.
func (s *nodeServer) lock(volumeID, path string) (unlock func(), err error) {
	key := volumeID
	if s.config.Mode == NFS {
		key = path
	}
	entry, _ := s.locks.LoadOrStore(key, new(sync.Mutex))
	lock := entry.(*sync.Mutex)
	if s.config.Mode != NFS {
		lock.Lock()
	} else if !lock.TryLock() {
		return nil, status.Errorf(codes.Aborted, "another call is at work on volume %s", volumeID)
	}
	return lock.Unlock, nil
}
