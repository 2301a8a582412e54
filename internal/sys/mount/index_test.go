package mount

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func lineOf(id, parent int, path string) string {
	return fmt.Sprintf("%d %d 0:%d / %s rw - tmpfs none rw\n", id, parent, id, path)
}

// Whoever looks only at the paths that Read returns must end up with what the whole table says.
func TestIndexNamesEveryPathWhoseMountChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var index Index
	table, followed := Table{{ID: 1, Parent: 1, Path: "/"}}, map[string]Stack{}
	for range 3000 {
		id, parent := 2+random.IntN(25), table[random.IntN(len(table))]
		path := parent.Path
		for range random.IntN(3) {
			path = strings.TrimSuffix(path, "/") + []string{"/a", "/a-b", "/a\r"}[random.IntN(3)]
		}
		switch {
		case slices.ContainsFunc(table, func(e Entry) bool { return e.Parent == id || (e.Parent == parent.ID && e.Path == path && e.ID != 1) }):
		case slices.ContainsFunc(table, func(e Entry) bool { return e.ID == id }):
			table = slices.DeleteFunc(table, func(e Entry) bool { return e.ID == id })
		default:
			table = append(table, Entry{ID: id, Parent: parent.ID, Path: path})
		}
		if random.IntN(3) > 0 { // so that one reading meets several changes, and IDs that were reused
			continue
		}
		var text strings.Builder
		for _, e := range table {
			text.WriteString(lineOf(e.ID, e.Parent, e.Path))
		}
		changed, err := index.read(strings.NewReader(text.String()))
		require.NoError(t, err)
		for _, path := range changed {
			delete(followed, path)
			if top, mounted := index.At(path); mounted {
				followed[path] = top
			}
		}
		whole := map[string]Stack{}
		for _, s := range parseTable(text.String()).Visible() {
			require.NotContains(t, whole, s.Path, "a path leads to one mount")
			whole[s.Path] = s
		}
		require.Equal(t, whole, followed)
	}
}

func TestIndexDoesNoWorkForLinesThatAreAsTheyWere(t *testing.T) {
	var text strings.Builder
	text.WriteString(lineOf(1, 1, "/"))
	for i := range 5000 {
		text.WriteString(lineOf(i+2, 1, fmt.Sprint("/pods/", i)))
	}
	var index Index
	read := func(more string) []string {
		changed, err := index.read(io.MultiReader(strings.NewReader(text.String()), strings.NewReader(more)))
		require.NoError(t, err)
		return changed
	}
	assert.Len(t, read(""), 5001)
	assert.Less(t, testing.AllocsPerRun(1, func() { assert.Empty(t, read("")) }), 20.0)
	assert.Equal(t, []string{"/new"}, read(lineOf(9000, 1, "/new")))

	_, err := index.read(iotest.ErrReader(io.ErrUnexpectedEOF))
	require.Error(t, err)
	assert.Equal(t, []string{"/new"}, read(""), "a reading that failed has removed nothing")

	assert.Equal(t, []string{"/moved", "/pods/0"}, read(lineOf(2, 1, "/moved")), "the later of two lines with one ID counts")
	_, mounted := index.At("/pods/0")
	assert.False(t, mounted)
}
