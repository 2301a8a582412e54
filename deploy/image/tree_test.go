package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// tree is an exported copy of the project whose programs only print their version, and so compile quickly.
type tree struct {
	*testing.T
	dir string
	env []string
}

func newTree(t *testing.T) tree {
	// No credentials of the developer's are in reach. Go would look for its own settings in HOME too.
	goEnv, err := exec.Command("go", "env", "GOENV", "GOCACHE", "GOPATH").Output()
	require.NoError(t, err)
	values := strings.Split(string(goEnv), "\n")
	tr := tree{t, t.TempDir(), []string{"GOENV=" + values[0], "GOCACHE=" + values[1], "GOPATH=" + values[2], "HOME=" + t.TempDir()}}
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "GO") || strings.HasPrefix(variable, "PATH=") {
			tr.env = append(tr.env, variable)
		}
	}
	require.NoError(t, os.CopyFS(tr.path("deploy"), os.DirFS("..")))
	makefile, err := os.ReadFile("../../Makefile")
	require.NoError(t, err)
	const program = "package main\n\nvar stamped string\n\nfunc main() { print(stamped) }\n"
	for name, content := range map[string]string{
		"Makefile": string(makefile), "LICENSE": "licence", "README.md": "readme", "docs/page.md": "page", "go.mod": "module small\n\ngo 1.26\n",
		"cmd/csi-medic/main.go": program, "cmd/kubectl-csi_medic/main.go": program,
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(tr.path(name)), 0o755))
		require.NoError(t, os.WriteFile(tr.path(name), []byte(content), 0o644))
	}
	tr.must("go telemetry off") // or a child of go's may write to HOME while the test removes it
	return tr
}

func (tr tree) path(name string) string { return filepath.Join(tr.dir, name) }

// shell returns all that the script prints.
func (tr tree) shell(script string) (string, error) {
	cmd := exec.CommandContext(tr.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = tr.dir, tr.env
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return string(output), err
}

func (tr tree) must(script string) string {
	tr.Helper()
	output, err := tr.shell(script)
	require.NoError(tr, err)
	return output
}

func (tr tree) read(name string) []byte {
	content, err := os.ReadFile(tr.path(name))
	require.NoError(tr, err)
	return content
}

// need skips loudly for want of a program, and fails under CI=true, as the main module's tests do.
func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		require.NotEqual(t, "true", os.Getenv("CI"), "needs %s on PATH", program)
		fmt.Fprintln(os.Stderr, "SKIPPING a test that needs", program)
		t.SkipNow()
	}
}

type packedFile struct {
	mode    fs.FileMode
	content []byte
}

func unpack(t *testing.T, compressed io.Reader) map[string]packedFile {
	plain, err := gzip.NewReader(compressed)
	require.NoError(t, err)
	files := map[string]packedFile{}
	for reader := tar.NewReader(plain); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		files[header.Name] = packedFile{header.FileInfo().Mode(), content}
	}
}
