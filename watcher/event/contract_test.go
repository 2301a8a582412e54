package event_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/watcher/event"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// find returns the first group of each match.
func find(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// source returns the package's code, the only place that lists its types and constants.
func source(t *testing.T) (code string) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") {
			code += read(t, file)
		}
	}
	return code
}

func values(t *testing.T, kind string) []string {
	return find(`(?m)^\t\w+ +`+kind+` = "(.*?)"`, source(t))
}

// keys returns an event's own keys, and those of its subject.
func keys(e event.Event) (own, common []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeOf(e)) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); len(field.Index) > 1 {
			common = append(common, key)
		} else if !field.Anonymous {
			own = append(own, key)
		}
	}
	return own, common
}

// Users' alert rules rest on every word of the golden file. Add to it; never change or remove.
func TestNamesKeysAndValuesAreThoseOfTheGoldenFile(t *testing.T) {
	var got strings.Builder
	for _, e := range event.Catalogue() {
		got.WriteString(event.Name(e))
		for _, field := range reflect.VisibleFields(reflect.TypeOf(e)) {
			if !field.Anonymous {
				fmt.Fprintf(&got, " %s:%s", strings.Replace(field.Tag.Get("json"), ",omitempty", "?", 1), strings.Replace(field.Type.String(), "event.", "", 1))
			}
		}
		got.WriteString("\n")
	}
	for _, kind := range []string{"Reason", "Action", "Cause", "Source"} {
		fmt.Fprintln(&got, kind, "=", strings.Join(values(t, kind), " "))
	}
	assert.Equal(t, read(t, "testdata/catalogue.golden"), got.String())
}

func TestCatalogueHasEveryEvent(t *testing.T) {
	var names []string
	for _, e := range event.Catalogue() {
		names = append(names, event.Name(e))
		own, common := keys(e)
		for _, taken := range []string{"", "event", "node", "zone", "time", "level", "msg"} {
			assert.NotContains(t, append(own, common...), taken, event.Name(e))
		}
	}
	assert.ElementsMatch(t, find(`func \((\w+)\) Summary\(\)`, source(t)), names)
}

func TestManualDescribesExactlyTheCatalogue(t *testing.T) {
	const quoted, firstCell = "`(\\w+)`", "(?m)^\\| `([\\w-]+)` \\|"
	sections := map[string]string{}
	for section := range strings.SplitSeq(read(t, "../../docs/events.md"), "\n## ") {
		title, body, _ := strings.Cut(section, "\n")
		sections[title] = body
	}
	assert.Len(t, find(firstCell, sections["Events"]), len(event.Catalogue()))
	for _, e := range event.Catalogue() {
		cell := find("(?m)^\\| `"+event.Name(e)+"` \\| \\w+ \\|(.*?)\\|", sections["Events"])
		require.Len(t, cell, 1, event.Name(e))
		own, common := keys(e)
		assert.Equal(t, own, find(quoted, cell[0]), event.Name(e))
		assert.Subset(t, find(quoted, sections["Common keys"]), common, event.Name(e))
	}
	for _, kind := range []string{"Reason", "Action", "Cause", "Source"} {
		assert.ElementsMatch(t, values(t, kind), find(firstCell, sections[kind+"s"]), kind)
	}
}

func TestParseTellsOtherLinesFromBrokenOnes(t *testing.T) {
	for _, line := range []string{`{"msg":"from a library"}`, `{"event":"OfALaterRelease"}`} {
		_, err := event.Parse([]byte(line))
		assert.ErrorIs(t, err, event.ErrUnknown, line)
	}
	for _, line := range []string{"", "text", `{"event":"Heartbeat"`, `{"event":"VolumeRemoved","downtime":"soon"}`} {
		_, err := event.Parse([]byte(line))
		require.Error(t, err, line)
		assert.NotErrorIs(t, err, event.ErrUnknown, line)
	}
	e, err := event.Parse([]byte(`{"event":"PauseChanged","paused":true,"ofALaterRelease":1}`))
	require.NoError(t, err)
	assert.Equal(t, event.PauseChanged{Paused: true}, e)
}

func FuzzParse(f *testing.F) {
	for _, e := range event.Catalogue() {
		f.Add(fmt.Appendf(nil, `{"event":%q,"volume":"a\"\n","pods":["p"],"downtime":"1.5s","outages":[{"driver":"d"}]}`, event.Name(e)))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		e, err := event.Parse(line)
		if err != nil {
			require.Nil(t, e)
			return
		}
		// What was parsed can be written, and reads the same again.
		first, err := json.Marshal(e)
		require.NoError(t, err)
		again, err := event.Parse(fmt.Appendf(nil, `{"event":%q,%s`, event.Name(e), first[1:]))
		require.NoError(t, err)
		second, err := json.Marshal(again)
		require.NoError(t, err)
		require.Equal(t, string(first), string(second))
	})
}
