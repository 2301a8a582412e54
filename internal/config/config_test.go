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

		"a: &a [*a]":                                  "line 1: alias *a is inside what it names",
		"drivers: {d: {<<: 1}}":                       "line 1: << takes a mapping",
		"drivers: {[d]: {}}":                          "line 1: a key must be text",
		"namespaces: [Team-A, 'a,b', 'team-*']":       `namespaces[2]: "team-*" cannot be a namespace's name`,
		"drivers: {'*': {neverUnpublish: true}}":      `drivers: "*" cannot be a driver's name`,
		"drivers: {d: {probeFile: dir/}}":             `probeFile: "dir/" is not a file`,
		`drivers: {d: {probeFile: "a\0"}}`:            "is not a file",
		"failover: [{driver: 'efs.*', volumes: '*'}]": `failover[0].driver: "efs.*" cannot be a driver's name`,

		"failover: [{driver: d, volumes: 'fs-*', allowPendingWrites: true}, {driver: d, volumes: fs-1*, allowPendingWrites: true}]": "failover[1]: never applies, since failover[0]",

		fmt.Sprintf(rule, "{address: 'nas:65536', mountOptions: [a]}"):    `"65536" is not a TCP port`,
		fmt.Sprintf(rule, "{address: 'nas:0', mountOptions: [a]}"):        `"0" is not a TCP port`,
		fmt.Sprintf(rule, "{address: 'nas:/export', mountOptions: [a]}"):  `"/export" is not a TCP port`,
		fmt.Sprintf(rule, "{address: '10.0.2.256:1', mountOptions: [a]}"): "neither an IP address nor a host's name",
		fmt.Sprintf(rule, "{address: 'my nas:1', mountOptions: [a]}"):     "neither an IP address nor a host's name",
		fmt.Sprintf(rule, "{address: '0.0.0.0:1', mountOptions: [a]}"):    "is not one server's address",
		fmt.Sprintf(rule, "{address: 'LocalHost.:1', mountOptions: [a]}"): "is a loopback",
		fmt.Sprintf(rule, "{mountOptions: ['']}"):                         `mountOptions[0]: "" is not NAME or NAME=VALUE`,
		fmt.Sprintf(rule, "{mountOptions: ['-o hard']}"):                  "is not NAME or NAME=VALUE",
		fmt.Sprintf(rule, "{mountOptions: ['hard, vers=4']}"):             "is not NAME or NAME=VALUE",
		fmt.Sprintf(rule, "{volumeContext: {'': x}}"):                     `volumeContext: "" cannot be a key`,
		fmt.Sprintf(rule, "{mountOptions: [a]}, {mountOptions: [a]}"):     "alternatives[1]: makes the same requests as alternatives[0]",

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

func TestMergedKeysYieldToOwnAndEarlierOnes(t *testing.T) {
	got, err := load(t, `
drivers:
  a: &base {repair: remount, neverUnpublish: yes, probeFile: 2024-01-01}
  b: &other {repair: containers, hold: 1m}
  after: {<<: *base, repair: containers}
  before: {repair: containers, <<: *base}
  both: {<<: [*base, *other], probeFile: "no"}
`)
	require.NoError(t, err)
	overridden := repair.DriverPolicy{Repair: repair.Containers, NeverUnpublish: true, ProbeFile: "2024-01-01"}
	assert.Equal(t, overridden, got.Drivers["after"])
	assert.Equal(t, overridden, got.Drivers["before"])
	assert.Equal(t, repair.DriverPolicy{Repair: repair.Remount, NeverUnpublish: true, ProbeFile: "no", Hold: event.Duration(time.Minute)}, got.Drivers["both"])
}

func TestUnusualValuesThatMeanSomethingAreAccepted(t *testing.T) {
	_, err := load(t, `
failover:
- {driver: Nfs_1.example, volumes: "fs-?", allowPendingWrites: true}
- {driver: other, volumes: "*", allowPendingWrites: true}
- driver: Nfs_1.example
  volumes: "fs-*"
  alternatives:
  - {address: "[fe80::1%eth0]:2049", mountOptions: ['context="u:r:t:s0:c1,c2"', "hard,vers=4.1", "username=Ann Lee"]}
  - {address: "NAS_2.example.:https", volumeContext: {"a/b": ""}}
`)
	assert.NoError(t, err)
}

func TestFileThatGrowsWhenItIsReadIsRefused(t *testing.T) {
	laughs := "a0: &a0 [x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, text := range map[string]string{
		"aliases of a long string": "namespaces: [&a " + strings.Repeat("x", 50_000) + strings.Repeat(", *a", 2000) + "]",
		"aliases of aliases":       laughs,
		"a list of nothing":        "namespaces: [" + strings.Repeat("a,", 500_000) + "]",
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, "is too large", name)
	}
}

func TestThousandsOfMistakesMakeAShortError(t *testing.T) {
	_, err := load(t, "namespaces: ["+strings.Repeat("A,", 5000)+"]")
	require.ErrorContains(t, err, "namespaces[0]")
	assert.Less(t, len(err.Error()), 2*maxComplaint)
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
