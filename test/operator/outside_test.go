package operator

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

const module = "github.com/csi-medic/csi-medic"

// The module is a driver's, outside the checkout. It has our requirements, so that it needs no network.
func TestAnotherModuleImportsThePublicPackagesAndRepairsAMount(t *testing.T) {
	sandbox.Need(t)
	t.Parallel()
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	dir := t.TempDir()
	for from, to := range map[string]string{
		"go.mod": "go.mod", "go.sum": "go.sum",
		"examples/embedded/main.go": "main.go", "examples/embedded/serve.go": "serve.go", "examples/embedded/driver.go": "driver.go",
	} {
		text, err := os.ReadFile(filepath.Join(root, from))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, to), text, 0o600))
	}
	more := "package main\n"
	for _, pkg := range []string{"watcher", "deploy/subprocess"} {
		more += "import _ \"" + module + "/" + pkg + "\"\n"
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "more.go"), []byte(more), 0o600))
	inModule := func(program string, args ...string) string {
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "CGO_ENABLED=0")
		r := run(t, cmd)
		require.Zero(t, r.code, r.err)
		return r.out
	}
	inModule("go", "mod", "edit", "-module=driver.example/driver", "-require="+module+"@v0.0.0", "-replace="+module+"="+root)
	inModule("go", "build", "-buildvcs=false", "-o", "driver", ".")
	assert.Equal(t, "scratch is NotMounted\nscratch works again after a remount\nthe new mount was unpublished\n", inModule(filepath.Join(dir, "driver")))

	assert.NotRegexp(t, "client-go|prometheus", inModule("go", "list", "-deps", "."))
	assert.ElementsMatch(t,
		[]string{"github.com/cenkalti/backoff/v4", module + "/internal/sys/backlog", module + "/watcher/event", module + "/deploy/subprocess"},
		strings.Fields(inModule("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", module+"/deploy/subprocess")))
}
