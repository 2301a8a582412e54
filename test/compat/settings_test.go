package compat

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/node"
)

// The stored file has every released key, and the monitor refuses a key that it does not know.
func TestReleasedConfigurationKeysAreAccepted(t *testing.T) {
	t.Parallel()
	config, err := filepath.Abs("testdata/config.yaml")
	require.NoError(t, err)
	n := node.New(t)
	n.StartMonitor("--config=" + config)
	text, err := n.Command("status", "-o", "json").Output()
	require.NoError(t, err)
	var status struct{ Monitors []struct{ Paused bool } }
	require.NoError(t, json.Unmarshal(text, &status))
	require.Len(t, status.Monitors, 1)
	assert.True(t, status.Monitors[0].Paused, "the file is not in force")
}

// schema is as much of JSON Schema as names the chart's values.
type schema struct {
	Properties map[string]schema
	Items      *schema
	// AdditionalProperties is false, or the schema of a map's values.
	AdditionalProperties json.RawMessage
}

func (s schema) keys(path string) []string {
	keys := []string{path}
	for name, property := range s.Properties {
		keys = append(keys, property.keys(path+"."+name)...)
	}
	if s.Items != nil {
		keys = append(keys, s.Items.keys(path+"[]")...)
	}
	var values schema
	if json.Unmarshal(s.AdditionalProperties, &values) == nil {
		keys = append(keys, values.keys(path+".*")...)
	}
	return keys
}

// Helm refuses a value that the chart's schema lacks.
func TestReleasedChartValuesAreAccepted(t *testing.T) {
	var values schema
	require.NoError(t, json.Unmarshal([]byte(read(t, "../../deploy/helm/csi-medic/values.schema.json")), &values))
	includesRelease(t, "chart-values.txt", values.keys(".Values"))
}
