package intercept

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
	"github.com/csi-medic/csi-medic/registry/volume"
)

// stats answers the interface of spec 1.12 and before. For a volume that is
// there it never fails, since kubelet drops the condition along with an error.
func (n *Node) stats(ctx context.Context, raw []byte, _ forward.Next) ([]byte, error) {
	var req csi.NodeGetVolumeStatsRequest
	if err := decode(raw, &req); err != nil {
		return nil, err
	}
	if req.GetVolumeId() == "" || req.GetVolumePath() == "" {
		return nil, status.Error(codes.InvalidArgument, "volume_id and volume_path are required")
	}
	s, err := n.stored(ctx, req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	var askedHealth *inquiry
	if !s.driver.can(canCondition) {
		request := healthRequest{req.GetVolumeId(), req.GetVolumePath(), req.GetStagingTargetPath()}
		askedHealth = n.inquire(ctx, s, canHealth, HealthMethod, request.encode(), nil)
	}
	theirs, err := n.driverStats(ctx, s, canStats, raw)
	if err != nil {
		return nil, err
	}
	var ours []byte
	if len(usageIn(theirs)) == 0 {
		if ours, err = proto.Marshal(&csi.NodeGetVolumeStatsResponse{Usage: s.usage()}); err != nil {
			return nil, err
		}
	}
	theirHealth, _ := await(ctx, askedHealth) // without an answer there are no entries
	// Encoded messages merge when joined, which keeps every field of the driver's.
	return slices.Concat(theirs, ours, s.condition(parseCondition(theirs), parseHealthEntries(theirHealth)).encode()), nil
}

// driverStats returns the driver's reply to NodeGetVolumeStats, or else its last
// one, which may be empty. It fails only for a volume that we do not know either.
func (n *Node) driverStats(ctx context.Context, s stored, needs capability, request []byte) ([]byte, error) {
	const method = csi.Node_NodeGetVolumeStats_FullMethodName
	if !s.known {
		asked := n.inquire(ctx, s, needs, method, request, nil)
		reply, err := await(ctx, asked)
		if err != nil {
			return nil, s.unknownVolume(asked, err)
		}
		return reply, decode(reply, &csi.NodeGetVolumeStatsResponse{})
	}
	last := n.answers.of(s.volumePath)
	_, _ = await(ctx, n.inquire(ctx, s, needs, method, request, last.set))
	return last.get(), nil
}

// usage returns our own figures. There is always an entry, because Kubernetes
// 1.37 takes a reply with none for an error. A driver with stats of its own may
// leave inodes out because its filesystem makes them up, so ours stay out too.
func (s stored) usage() []*csi.VolumeUsage {
	u := s.volume.Usage
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: u.TotalBytes, Used: u.UsedBytes, Available: u.AvailableBytes}}
	if u.TotalInodes > 0 && !s.driver.can(canStats) {
		usage = append(usage, &csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: u.TotalInodes, Used: u.UsedInodes, Available: u.AvailableInodes})
	}
	return usage
}

// condition joins what we know with what the driver reports by either interface.
func (s stored) condition(theirs condition, entries []healthEntry) condition {
	var problems []string
	health := s.health()
	if health.Faulty() {
		problems = append(problems, string(health.Reason)+": "+health.Error)
	}
	if theirs.abnormal {
		problems = append(problems, theirs.message)
	}
	for _, entry := range entries {
		problems = append(problems, strings.TrimSuffix(entry.reason+": "+entry.message, ": "))
	}
	switch {
	case len(problems) > 0:
		return condition{abnormal: true, message: fitMessage(strings.Join(problems, "; "))}
	case s.volume.Condition == volume.Unknown && s.volume.Error != "":
		return condition{message: fitMessage("the volume's condition is unknown: " + s.volume.Error)}
	default:
		return condition{message: fitMessage(cmp.Or(theirs.message, "no fault is known"))}
	}
}
