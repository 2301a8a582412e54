package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/driver"
	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// bed is a node with one pod that has one volume, which holds "dir/file".
type bed struct {
	*Node
	driver *Driver
	volume *Volume
	pod    *Pod
	target string
}

func newBed(t *testing.T, mode driver.Mode) bed {
	t.Parallel()
	n := New(t)
	d := n.StartDriver(driver.Config{Mode: mode})
	v := d.NewVolume(VolumeSpec{Context: map[string]string{"zone": "a"}, PublishSecrets: map[string]string{"key": "hush"}})
	v.Seed("dir/file", "text")
	p := n.NewPod(v)
	return bed{n, d, v, p, p.Target(v)}
}

func (b bed) start() *Container { return b.pod.Start(Mount{Volume: b.volume, Path: "/data"}) }

func assertReads(t *testing.T, c *Container, path string) {
	t.Helper()
	text, err := c.Read(path)
	require.NoError(t, err)
	assert.Equal(t, "text", text)
}
