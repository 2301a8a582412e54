package intercept

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/healthwire"
)

func TestHealthMessagesFitAPodsStatus(t *testing.T) {
	long := strings.Repeat("é", 2000)
	older := marshal(t, &csi.NodeGetVolumeStatsResponse{VolumeCondition: &csi.VolumeCondition{Abnormal: true, Message: long}})
	for name, d := range map[string]canned{
		"the older": {[]capability{canStats, canCondition}, map[string][]byte{csi.Node_NodeGetVolumeStats_FullMethodName: older}},
		"the newer": {[]capability{canHealth}, map[string][]byte{HealthMethod: encodeHealthReply("v", []healthEntry{{3, "Corrupt", long}})}},
	} {
		t.Run(name, func(t *testing.T) {
			conn, path := d.start(t)
			stats, err := csi.NewNodeClient(conn).NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: path})
			require.NoError(t, err)
			message := stats.GetVolumeCondition().GetMessage()
			assert.Regexp(t, `^NotMounted: .*éé\.\.\.$`, message)
			assert.LessOrEqual(t, len(message), 1024)

			entries, err := healthwire.Ask(t.Context(), conn, "v", path)
			require.NoError(t, err)
			require.Len(t, entries, 2)
			assert.ElementsMatch(t, []string{"nothing is mounted at " + path, long[:1020] + "..."}, []string{entries[0].Message, entries[1].Message})
		})
	}
}

func TestFittingChangesNothingElse(t *testing.T) {
	unknownField := appendText(nil, 9, strings.Repeat("x", 2000))
	reply := append(encodeHealthReply("v", []healthEntry{{3, "Corrupt", strings.Repeat("x", 1024)}}), unknownField...)
	assert.Equal(t, reply, fitHealthReply(reply))
	assert.Equal(t, []byte{0x0a, 0xff}, fitHealthReply([]byte{0x0a, 0xff}))
	assert.True(t, utf8.ValidString(fitMessage("a\xff")))
}
