package intercept

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csi-medic/csi-medic/internal/sys/forward"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestSlowDriversLastAnswerComesBeforeOurFigures(t *testing.T) {
	answers := make(chan answer)
	driver := canned{[]capability{canStats, canCondition}, map[string][]byte{}}
	conn, path := driver.startWith(t, map[string]forward.Handler{
		csi.Node_NodeGetVolumeStats_FullMethodName: func(ctx context.Context, _ []byte, _ forward.Next) ([]byte, error) {
			select {
			case a := <-answers:
				return a.reply, a.err
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		},
	})
	node := csi.NewNodeClient(conn)
	awaitStats := func(total int64, message string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			reply, err := node.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: path})
			require.NoError(c, err)
			require.Len(c, reply.GetUsage(), 1)
			assert.Equal(c, total, reply.GetUsage()[0].GetTotal())
			assert.Equal(c, "NotMounted: nothing is mounted at "+path+message, reply.GetVolumeCondition().GetMessage())
		}, time.Minute, time.Millisecond)
	}
	awaitStats(0, "")

	// Each answer is given only after kubelet has had its reply.
	answers <- answer{reply: marshal(t, &csi.NodeGetVolumeStatsResponse{
		Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: 42}}, VolumeCondition: &csi.VolumeCondition{Abnormal: true, Message: "late"},
	})}
	awaitStats(42, "; late")
	awaitStats(42, "; late")

	answers <- answer{err: status.Error(codes.Internal, "statfs failed")}
	awaitStats(42, "")
}

func TestLateAnswerDoesNotOutliveItsPath(t *testing.T) {
	var answers lastAnswers
	key := volumePath{"v", "/p"}
	asked := answers.of(key)
	answers.forget(key)
	asked.set(condition{message: "old"}.encode(), nil)
	assert.Empty(t, answers.of(key).get())
}

func TestPathOfAnUnhealthyVolumeIsAbnormalUntilItHasAnswered(t *testing.T) {
	dead := volume.Health{Reason: event.Disconnected, Error: "transport endpoint is not connected"}
	v := volume.Volume{Condition: volume.Unhealthy, Health: dead, Mounts: []volume.Mount{
		{Path: "/dead", Health: dead}, {Path: "/unprobed", Unknown: true}, {Path: "/working"},
	}}
	abnormal := func(path string) bool {
		return stored{volumePath: volumePath{"v", path}, volume: v}.condition(condition{}, nil).abnormal
	}
	assert.True(t, abnormal("/dead"))
	assert.True(t, abnormal("/unseen"))
	assert.True(t, abnormal("/unprobed"))
	assert.False(t, abnormal("/working"))

	v.Condition, v.Health, v.Mounts = volume.Healthy, volume.Health{}, v.Mounts[1:]
	assert.False(t, abnormal("/unprobed"))
}

func TestOurInodeFiguresAreOnlyForADriverWithoutStats(t *testing.T) {
	s := stored{volume: volume.Volume{Usage: watcher.Usage{TotalBytes: 100, TotalInodes: 1, UsedInodes: 1}}}
	require.Len(t, s.usage(), 2)
	assert.Equal(t, csi.VolumeUsage_INODES, s.usage()[1].GetUnit())

	s.driver.capabilities = &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{newCapability(canStats)}}
	require.Len(t, s.usage(), 1)
	assert.EqualValues(t, 100, s.usage()[0].GetTotal())
}

func TestConditionTellsWhatIsKnownOfThePath(t *testing.T) {
	unknown := volume.Volume{Condition: volume.Unknown, Health: volume.Health{Error: "the probe was refused"}, Mounts: []volume.Mount{{Path: "/p"}}}
	impaired := func(path string) volume.Volume {
		v := volume.Volume{Condition: volume.Impaired, Mounts: []volume.Mount{{Path: "/p"}, {Path: "/other"}}}
		for i, m := range v.Mounts {
			if m.Path == path {
				v.Mounts[i].Pod.Fault = volume.PodFault{Cause: event.OpenFiles, Detail: "nginx holds its log"}
			}
		}
		return v
	}
	for name, tc := range map[string]struct {
		volume       volume.Volume
		theirs, want condition
	}{
		"healthy":                     {volume: volume.Volume{Condition: volume.Healthy}, want: condition{false, "no fault is known"}},
		"healthy, by the driver too":  {volume.Volume{Condition: volume.Healthy}, condition{false, "fine"}, condition{false, "fine"}},
		"not probed yet":              {volume: volume.Volume{Condition: volume.Unknown}, want: condition{false, "no fault is known"}},
		"cannot be probed":            {unknown, condition{false, "fine"}, condition{false, "the volume's condition is unknown: the probe was refused"}},
		"unknown, abnormal by driver": {unknown, condition{true, "one path lost"}, condition{true, "one path lost"}},
		"the pod's own fault":         {volume: impaired("/p"), want: condition{true, "StaleBind: nginx holds its log"}},
		"another pod's fault":         {volume: impaired("/other"), want: condition{false, "no fault is known"}},
	} {
		assert.Equal(t, tc.want, stored{volumePath: volumePath{"v", "/p"}, volume: tc.volume}.condition(tc.theirs, nil), name)
	}
}
