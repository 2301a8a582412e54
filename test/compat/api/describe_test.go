package api

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const released = `package p
type ID struct { Name string "json"; Inner }
type Inner struct { Depth int }
type Source interface { Next() ID }
const Limit = 3
var Default ID
func Find(id ID, more ...ID) map[ID]*ID { return nil }
func (ID) String() string { return "" }
`

type onePackage struct{ *types.Package }

func (p onePackage) Import(string) (*types.Package, error) { return p.Package, nil }

func compile(t *testing.T, source string, imported *types.Package) []*types.Package {
	t.Helper()
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, 0)
	require.NoError(t, err)
	pkg, err := (&types.Config{Importer: onePackage{imported}}).Check("example/"+file.Name.Name, files, []*ast.File{file}, nil)
	require.NoError(t, err)
	return []*types.Package{pkg}
}

func TestOnlyChangesThatAnImporterNoticesAreReported(t *testing.T) {
	packages := compile(t, released, nil)
	earlier := Describe(packages, Describe(packages, nil))
	for name, tc := range map[string]struct{ old, new, broken string }{
		"a new name":              {"const", "func More() {}\nconst", ""},
		"a new field":             {"Depth int", "Depth, Width int", ""},
		"a renamed parameter":     {"id ID", "key ID", ""},
		"a removed name":          {"var Default ID", "", "p.Default var"},
		"a renamed field":         {"Name string", "Title string", "p.ID.Name field"},
		"a field's type":          {"Name string", "Name int", "p.ID.Name field"},
		"a tag":                   {`"json"`, `"yaml"`, "p.ID.Name field"},
		"a hidden promoted field": {"; Inner", "; Inner; Depth string", "p.ID.Depth promoted"},
		"a removed method":        {"String()", "text()", "p.ID.String method"},
		"a pointer receiver":      {"func (ID)", "func (*ID)", "p.ID.String method of the value"},
		"a constant's value":      {"= 3", "= 4", "p.Limit const"},
		"a signature":             {"...ID", "[]ID", "p.Find func"},
		"a wider interface":       {"Next() ID", "Next() ID; Close()", "p.Source type"},
	} {
		broken := Broken(compile(t, strings.Replace(released, tc.old, tc.new, 1), nil), earlier)
		if tc.broken == "" {
			assert.Empty(t, broken, name)
		} else {
			assert.Contains(t, strings.Join(broken, "\n"), tc.broken, name)
		}
	}
}

func TestStructMustStayComparable(t *testing.T) {
	earlier := Describe(compile(t, "package p; type T struct{ A int }", nil), nil)
	assert.Equal(t, []string{"p.T comparable"}, Broken(compile(t, "package p; type T struct{ A int; b []int }", nil), earlier))
}

func TestTypeMayMoveBehindAnAlias(t *testing.T) {
	packages := compile(t, "package p; type Key struct{ A int }; func Find(Key) []Key { return nil }", nil)
	earlier := Describe(packages, Describe(packages, nil))
	other := compile(t, "package q; type ID struct{ A int }", nil)[0]
	const moved = `package p; import "example/q"; type Key = q.ID; func Find(q.ID) []Key { return nil }`
	assert.Empty(t, Broken(compile(t, moved, other), earlier))
	assert.NotEmpty(t, Broken(compile(t, strings.Replace(moved, "Key =", "Key", 1), other), earlier), "a copy is another type")
}
