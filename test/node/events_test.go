package node

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func TestAwaitConsumesEventsInOrder(t *testing.T) {
	m := &Monitor{process: &process{t: t}}
	for _, piece := range []string{
		`{"event":"VolumeRecovered","volume":"a"}` + "\n" + `{"msg":"no event"}` + "\nnot JSON\n" + `{"event":"Volume`,
		`Unhealthy","volume":"b"}` + "\n" + `{"event":"VolumeRecovered","volume":"b"}` + "\n",
	} {
		_, err := io.WriteString(&m.log, piece)
		require.NoError(t, err)
	}
	m.log.end()

	assert.Equal(t, "b", Await[event.VolumeUnhealthy](m).Handle)
	assert.Equal(t, "b", Await[event.VolumeRecovered](m).Handle)
	assert.Len(t, AwaitCount[event.VolumeRecovered](m, 2), 2)
	assert.Len(t, All[event.OfVolume](m, Where(func(e event.OfVolume) bool { return e.Subject().Handle == "a" })), 1)
	assert.Len(t, m.log.malformedLines(), 1)
	assert.Error(t, m.log.until(func() bool { return false }), "nothing more can come")
}
