package config

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher"
	"github.com/csi-medic/csi-medic/watcher/event"
)

func full(t testing.TB) string {
	text, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return string(text)
}

func load(t *testing.T, text string) (repair.Policy, error) {
	path := t.TempDir() + "/config.yaml"
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return Load(path)
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := repair.Policy{
		Paused: true, Namespaces: []string{"team-a"},
		Drivers: map[string]repair.DriverPolicy{"csi.juicefs.com": {Repair: repair.Containers}},
		Failover: []repair.Failover{{Driver: "efs.csi.aws.com", Volumes: "*fs-0123*", Alternatives: []repair.Alternative{{
			Address:       "10.0.2.5:2049",
			VolumeContext: map[string]*string{"mounttargetip": new("10.0.2.5"), "mounttargetipmap": nil},
			MountOptions:  []string{"vers=4.1"},
		}}}},
	}
	text := full(t)
	for name, saved := range map[string]string{
		"clean":           text,
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"byte order mark": "\ufeff" + text,
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00",
		"no last newline": strings.TrimSpace(text),
		"markers":         "# settings\n---\n" + text + "---\n# the end\n",
	} {
		got, err := load(t, saved)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestEmptyFileMeansTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\n", "\ufeff", "# nothing yet\r\n", "---\n", "{}", "failover:\ndrivers:\n"} {
		got, err := load(t, text)
		require.NoError(t, err, "%q", text)
		assert.Zero(t, got)
	}
}

func TestMistakeNamesItsKey(t *testing.T) {
	const rule = "failover:\n- {driver: d, volumes: '*', alternatives: [%s]}"
	for text, want := range map[string]string{
		"paused:\u00a0true":                "line 1 has a no-break space",
		"```yaml\npaused: true\n```":       "line 1 is a Markdown fence",
		"Paused: true":                     `unknown field "Paused"`,
		"paused: maybe":                    "paused: found string, expected true or false",
		"paused: true\npaused: false":      `key "paused" already set`,
		"namespaces: team-a":               "namespaces: found string, expected a list",
		"drivers: {d: {repair: all}}":      `drivers.d.repair: "all" is neither`,
		"drivers: {d: {repiar: remount}}":  `unknown field "drivers.d.repiar"`,
		"drivers: {d: {hold: soon}}":       `hold: found "soon", expected a duration, such as 60s`,
		"drivers: {d: {hold: 60}}":         "hold: found number, expected a duration",
		"drivers: {d: {hold: -1s}}":        "drivers.d.hold: -1s is negative",
		"- paused":                         "the top level: found array, expected a mapping",
		"paused: true\n\tdrivers: {}":      "line 2",
		"paused: false\n---\npaused: true": "more than one YAML document",
		"failover: [{volumes: x}]":         "failover[0].driver: is missing; failover[0].alternatives: is empty",

		fmt.Sprintf(rule, "{host: x}"):                                   `unknown field "failover[0].alternatives[0].host"`,
		fmt.Sprintf(rule, "{address: 10.0.2.5, mountOptions: [a]}"):      "failover[0].alternatives[0].address: \"10.0.2.5\" is not HOST:PORT",
		fmt.Sprintf(rule, "{address: '127.0.0.1:1', mountOptions: [a]}"): "failover[0].alternatives[0].address: is a loopback",
		fmt.Sprintf(rule, "{address: 'nas:2049'}"):                       "failover[0].alternatives[0]: changes nothing",
		fmt.Sprintf(rule, "{volumeContext: {port: 2049}}"):               "volumeContext: found number, expected text; put the value in quotes",
	} {
		_, err := load(t, text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "\n")
		}
	}
}

func TestFileOverOneMiBIsRefused(t *testing.T) {
	_, err := load(t, strings.Repeat("#", maxSize))
	require.NoError(t, err)
	_, err = Load("/dev/zero")
	assert.ErrorContains(t, err, "larger than 1 MiB")
}

func TestBadReloadKeepsTheOldPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := t.TempDir() + "/config.yaml"
		write := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o644)) }
		write("paused: true")
		file, err := Open(path)
		require.NoError(t, err)
		events := make(chan string, 10)
		watch := watcher.Options{PollOnly: true, PollInterval: time.Second, Events: func(e event.Event) { events <- event.Name(e) }}
		go file.Follow(t.Context(), watch, func() {})

		write("") // as an editor leaves it for a moment, just as the poll looks
		time.Sleep(settleTime / 2)
		write("paused: true")
		time.Sleep(time.Minute)
		assert.Empty(t, events)

		write("paused: [")
		assert.Equal(t, "ConfigRejected", <-events)
		require.NoError(t, os.Remove(path))
		assert.Equal(t, "ConfigRejected", <-events)
		time.Sleep(time.Minute)
		assert.True(t, file.Policy().Paused)

		write("")
		assert.Equal(t, "ConfigReloaded", <-events)
		assert.False(t, file.Policy().Paused)
	})
}

func FuzzParse(f *testing.F) {
	f.Add(full(f))
	f.Add("a: &a [*a]\n---\n1")
	f.Add("```yaml\npaused:\u00a0true\n```")
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := parseFile("config.yaml", []byte(text))
		if err != nil {
			require.NotContains(t, err.Error(), "\n", "one line, however many mistakes")
			return
		}
		asJSON, err := json.Marshal(policy)
		require.NoError(t, err)
		var again repair.Policy
		require.NoError(t, json.Unmarshal(asJSON, &again))
		require.Equal(t, policy, again)
		for _, rule := range policy.Failover {
			require.True(t, rule.Matches(volume.ID{Driver: rule.Driver, Handle: rule.Volumes}), "a glob matches itself")
		}
	})
}
