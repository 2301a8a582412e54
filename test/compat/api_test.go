package compat

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/compat/api"
	"github.com/csi-medic/csi-medic/test/node"
)

const module = "github.com/csi-medic/csi-medic/"

func TestReleasedGoAPIStillHolds(t *testing.T) {
	node.MonitorBinary(t) // which also makes "go test" run this again when a source changes
	packages, err := api.Load(module+"watcher", module+"watcher/event", module+"registry", module+"registry/clients", module+"registry/volume",
		module+"recover", module+"deploy/embedded", module+"deploy/subprocess")
	require.NoError(t, err)
	if *record {
		store(t, "api.txt", api.Describe(packages, api.Describe(packages, nil)))
	}
	for _, fact := range api.Broken(packages, stored(t, "api.txt")) {
		t.Errorf("released, and no longer true: %s", fact)
	}
}
