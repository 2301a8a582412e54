package csiproxy

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// stored is what the proxy knows of one path of a volume without asking anyone.
type stored struct {
	registry.Health
	driver identity
	volume registry.Volume // the zero value unless known
	// known is false for a volume that is not at that path, as far as we can tell.
	known bool
}

func (p *Proxy) stored(ctx context.Context, handle, path string) (stored, error) {
	driver, err := p.awaitIdentity(ctx)
	if err != nil {
		return stored{}, err
	}
	id := registry.VolumeID{Driver: driver.name, Handle: handle}
	volume, found := p.volumes.Get(id)
	_, atPath := volume.MountAt(path)
	s := stored{driver: driver, known: atPath || (found && path == "") || p.records.knows(id, path)}
	if s.known {
		s.Health, s.volume = volume.HealthAt(path), volume
	}
	return s, nil
}

// inquire asks the driver if it has the capability and the volume is not known to hang.
func (p *Proxy) inquire(ctx context.Context, s stored, needs capability, method string, request []byte) *inquiry {
	if !s.driver.can(needs) || s.Reason == event.Unresponsive || s.Reason == event.Slow {
		return nil
	}
	return p.asking.start(ctx, question{method, string(request)}, func(ctx context.Context) ([]byte, error) {
		conn, err := p.opts.Driver.Get(ctx, "")
		if err != nil {
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		return forward.Invoke(ctx, conn, method, request)
	})
}

// unknownVolume is the error for a volume that neither we nor the driver could answer for.
func unknownVolume(asked *inquiry, driverErr error, handle, path string) error {
	if asked != nil {
		return driverErr
	}
	return status.Errorf(codes.NotFound, "volume %q is not mounted at %q", handle, path)
}

// stats answers the interface of spec 1.12 and before. For a volume that is
// there it never fails, since kubelet drops the condition along with an error.
func (p *Proxy) stats(ctx context.Context, raw []byte, _ forward.Next) ([]byte, error) {
	var req csi.NodeGetVolumeStatsRequest
	if err := decode(raw, &req); err != nil {
		return nil, err
	}
	if req.GetVolumeId() == "" || req.GetVolumePath() == "" {
		return nil, status.Error(codes.InvalidArgument, "volume_id and volume_path are required")
	}
	s, err := p.stored(ctx, req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	asked := p.inquire(ctx, s, canStats, csi.Node_NodeGetVolumeStats_FullMethodName, raw)
	var askedHealth *inquiry
	if !s.driver.can(canCondition) {
		request := healthRequest{req.GetVolumeId(), req.GetVolumePath(), req.GetStagingTargetPath()}
		askedHealth = p.inquire(ctx, s, canHealth, healthMethod, request.encode())
	}
	reply, err := statsAnswer(ctx, asked)
	if err != nil && !s.known {
		return nil, unknownVolume(asked, err, req.GetVolumeId(), req.GetVolumePath())
	}
	if len(reply.GetUsage()) == 0 {
		reply.Usage = usageOf(s.volume)
	}

	var problems []string
	if s.Faulty() {
		problems = append(problems, string(s.Reason)+": "+s.Error)
	}
	if reply.GetVolumeCondition().GetAbnormal() {
		problems = append(problems, reply.GetVolumeCondition().GetMessage())
	}
	if theirs, err := askedHealth.answer(ctx); err == nil {
		for _, entry := range parseHealthEntries(theirs) {
			problems = append(problems, strings.TrimSuffix(entry.reason+": "+entry.message, ": "))
		}
	}
	reply.VolumeCondition = cmp.Or(reply.GetVolumeCondition(), &csi.VolumeCondition{Message: "no fault is known"})
	if len(problems) > 0 {
		reply.VolumeCondition.Abnormal, reply.VolumeCondition.Message = true, validText(strings.Join(problems, "; "))
	}
	return proto.Marshal(reply)
}

// statsAnswer returns an empty reply along with any error.
func statsAnswer(ctx context.Context, asked *inquiry) (*csi.NodeGetVolumeStatsResponse, error) {
	reply := &csi.NodeGetVolumeStatsResponse{}
	raw, err := asked.answer(ctx)
	if err == nil {
		err = decode(raw, reply)
	}
	return reply, err
}

// usageOf always has an entry, because Kubernetes 1.37 takes a reply with none for an error.
func usageOf(volume registry.Volume) []*csi.VolumeUsage {
	u := volume.Usage
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: u.TotalBytes, Used: u.UsedBytes, Available: u.AvailableBytes}}
	if u.TotalInodes > 0 {
		usage = append(usage, &csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: u.TotalInodes, Used: u.UsedInodes, Available: u.AvailableInodes})
	}
	return usage
}

// validText keeps a path of arbitrary bytes from making a reply impossible to encode.
func validText(text string) string { return strings.ToValidUTF8(text, "?") }

// health answers the interface of spec 1.13 and after.
func (p *Proxy) health(ctx context.Context, raw []byte, _ forward.Next) ([]byte, error) {
	req, ok := parseHealthRequest(raw)
	if !ok || req.volumeID == "" {
		return nil, status.Error(codes.InvalidArgument, "volume_id is required")
	}
	path := cmp.Or(req.publishPath, req.stagingPath)
	s, err := p.stored(ctx, req.volumeID, path)
	if err == nil && !s.known { // kubelet also asks about a path that it failed to publish
		s, err = p.stored(ctx, req.volumeID, "")
	}
	if err != nil {
		return nil, err
	}
	var entries []healthEntry
	if s.Faulty() {
		entries = append(entries, healthEntry{statusFor(s.Reason), string(s.Reason), validText(s.Error)})
	}

	asked := p.inquire(ctx, s, canHealth, healthMethod, raw)
	theirs, err := asked.answer(ctx)
	if !s.driver.can(canHealth) && path != "" {
		request, _ := proto.Marshal(&csi.NodeGetVolumeStatsRequest{VolumeId: req.volumeID, VolumePath: path, StagingTargetPath: req.stagingPath})
		asked = p.inquire(ctx, s, canCondition, csi.Node_NodeGetVolumeStats_FullMethodName, request)
		var reply *csi.NodeGetVolumeStatsResponse
		if reply, err = statsAnswer(ctx, asked); reply.GetVolumeCondition().GetAbnormal() {
			entries = append(entries, healthEntry{degraded, "VolumeConditionAbnormal", reply.GetVolumeCondition().GetMessage()})
		}
	}
	if err != nil && !s.known {
		return nil, unknownVolume(asked, err, req.volumeID, path)
	}
	// The spec forbids two entries with the same status and reason.
	entries = slices.DeleteFunc(entries, func(ours healthEntry) bool {
		return slices.ContainsFunc(parseHealthEntries(theirs), func(e healthEntry) bool { return e.status == ours.status && e.reason == ours.reason })
	})
	// Encoded messages merge when joined, which keeps every field of the driver's.
	return slices.Concat(theirs, encodeHealthReply(req.volumeID, entries)), nil
}

func statusFor(reason event.Reason) healthStatus {
	if reason == event.Slow || reason == event.ReadOnly {
		return degraded
	}
	return inaccessible
}
