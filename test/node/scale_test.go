package node

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/csi-medic/csi-medic/test/driver"
)

var scale = flag.Int("scale", 1, "size of the node in TestFullNodeComesAndGoes; 50 is a full one")

func TestFullNodeComesAndGoes(t *testing.T) {
	n := New(t)
	d := n.StartDriver(driver.Config{})
	started := time.Now()
	volumes := make([]*Volume, 4**scale)
	for i := range volumes {
		volumes[i] = d.NewVolume(VolumeSpec{})
	}
	pods := make([]*Pod, 5**scale)
	for i := range pods {
		pods[i] = n.NewPod()
		var mounts []Mount
		for j := range min(8, len(volumes)) {
			v := volumes[(i+j)%len(volumes)]
			pods[i].Publish(v, Claim{})
			mounts = append(mounts, Mount{Volume: v, Path: "/" + v.Name})
		}
		require.NoError(t, pods[i].Start(mounts...).Write(mounts[0].Path+"/file", "text"))
	}
	assert.Len(t, n.Mounts(), len(volumes)+len(pods)*min(8, len(volumes)))
	t.Logf("%d mounts and %d containers in %s", len(n.Mounts()), len(pods), time.Since(started))

	started = time.Now()
	var churn errgroup.Group
	churn.SetLimit(4)
	for i := range 20 * *scale {
		churn.Go(func() error {
			p, err := n.TryNewPod(volumes[i%len(volumes)])
			if err != nil {
				return err
			}
			return p.TryDelete()
		})
	}
	require.NoError(t, churn.Wait())
	t.Logf("%d pods came and went in %s", 20**scale, time.Since(started))

	for _, p := range pods {
		p.Delete()
	}
	assert.Empty(t, n.Mounts())
	Eventually(t, "the daemons to end", func() bool { daemons, err := d.Control().Daemons(""); return err == nil && len(daemons) == 0 })
}
