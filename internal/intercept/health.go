package intercept

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// health answers the interface of spec 1.13 and after.
func (n *Node) health(ctx context.Context, raw []byte, _ forward.Next) ([]byte, error) {
	req, ok := parseHealthRequest(raw)
	if !ok || req.volumeID == "" {
		return nil, status.Error(codes.InvalidArgument, "volume_id is required")
	}
	path := cmp.Or(req.publishPath, req.stagingPath)
	s, err := n.stored(ctx, req.volumeID, path)
	if err == nil && !s.known { // kubelet also asks about a path that it failed to publish
		s, err = n.stored(ctx, req.volumeID, "")
		s.path = path
	}
	if err != nil {
		return nil, err
	}
	var entries []healthEntry
	if health := s.health(); health.Faulty() {
		entries = append(entries, healthEntry{statusFor(health.Reason), string(health.Reason), health.Error})
	}

	var theirs []byte
	if s.driver.can(canHealth) || path == "" {
		asked := n.inquire(ctx, s, canHealth, HealthMethod, raw, nil)
		if theirs, err = await(ctx, asked); err != nil && !s.known {
			return nil, s.unknownVolume(asked, err)
		}
	} else {
		request, _ := proto.Marshal(&csi.NodeGetVolumeStatsRequest{VolumeId: req.volumeID, VolumePath: path, StagingTargetPath: req.stagingPath})
		reply, err := n.driverStats(ctx, s, canCondition, request)
		if err != nil {
			return nil, err
		}
		if c := parseCondition(reply); c.abnormal {
			entries = append(entries, healthEntry{statusDegraded, "VolumeConditionAbnormal", c.message})
		}
	}
	// The spec forbids two entries with the same status and reason.
	entries = slices.DeleteFunc(entries, func(ours healthEntry) bool {
		return slices.ContainsFunc(parseHealthEntries(theirs), func(e healthEntry) bool { return e.status == ours.status && e.reason == ours.reason })
	})
	// Encoded messages merge when joined, which keeps every field of the driver's.
	return fitHealthReply(slices.Concat(theirs, encodeHealthReply(req.volumeID, entries))), nil
}

func statusFor(reason event.Reason) healthStatus {
	if reason == event.Slow || reason == event.ReadOnly {
		return statusDegraded
	}
	return statusInaccessible
}
