package compat

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

var record = flag.Bool("record", false, "describe this commit in testdata, as the new release")

// The main thread cannot end, so it must never be the one that enters a container or takes a filter.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) { sandbox.Main(m) }

// stored returns the lines of one of the release's lists.
func stored(t *testing.T, name string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(read(t, filepath.Join("testdata", name))), "\n")
}

func store(t *testing.T, name string, lines []string) {
	t.Helper()
	write(t, filepath.Join("testdata", name), strings.Join(lines, "\n")+"\n")
}

// includesRelease checks that today's list has every line of the stored one.
func includesRelease(t *testing.T, name string, today []string) {
	t.Helper()
	if *record {
		store(t, name, slices.Compact(slices.Sorted(slices.Values(today))))
	}
	for _, line := range stored(t, name) {
		if !slices.Contains(today, line) {
			t.Errorf("released, and no longer there: %s", line)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NotEmpty(t, text, path)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}
