package compat

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var record = flag.Bool("record", false, "describe this commit in testdata, as the new release")

// stored returns the lines of one of the release's lists.
func stored(t *testing.T, name string) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	require.NotEmpty(t, text)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func store(t *testing.T, name string, lines []string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join("testdata", name), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}
