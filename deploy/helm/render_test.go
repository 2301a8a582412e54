package helm

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

var update = flag.Bool("update", false, "write deploy/manifests")

func template(t *testing.T, args ...string) (string, error) {
	return templateChart(t, "./csi-medic", args...)
}

func templateChart(t *testing.T, chart string, args ...string) (string, error) {
	cmd := exec.Command(sandbox.NeedProgram(t, "helm"),
		append([]string{"template", "csi-medic", chart, "--namespace=kube-system", "--kube-version=1.34.0"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(output), nil
}

// chartWith returns a copy of the chart in which one file has this text.
func chartWith(t *testing.T, name string, text []byte) string {
	chart := t.TempDir()
	require.NoError(t, os.CopyFS(chart, os.DirFS("csi-medic")))
	require.NoError(t, os.WriteFile(filepath.Join(chart, name), text, 0o644))
	return chart
}

// withReleasedDefaults returns the chart as "helm upgrade --reuse-values" sees it, with the old chart's defaults in place of its own.
func withReleasedDefaults(t *testing.T) string {
	released, err := os.ReadFile("../../test/cluster/testdata/released-chart/values.yaml")
	require.NoError(t, err)
	return chartWith(t, "values.yaml", released)
}

func render(t *testing.T, args ...string) string {
	rendered, err := template(t, args...)
	require.NoError(t, err)
	return rendered
}

// notes returns NOTES.txt, which "helm template" prints only as part of an object.
func notes(t *testing.T, values string) string {
	chart := chartWith(t, "templates/notes.yaml", []byte(`{kind: Notes, text: {{ include "csi-medic/templates/NOTES.txt" . | toJson }}}`))
	rendered, err := templateChart(t, chart, "--set", values)
	require.NoError(t, err)
	return objects[map[string]string](t, rendered, "Notes")[0]["text"]
}

// objects decodes each document of a kind, and refuses a field that its type lacks.
func objects[T any](t *testing.T, rendered, kind string) (found []T) {
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var head metav1.TypeMeta
		require.NoError(t, yaml.Unmarshal([]byte(document), &head))
		if head.Kind == kind {
			var object T
			require.NoError(t, yaml.UnmarshalStrict([]byte(document), &object))
			found = append(found, object)
		}
	}
	return found
}

func TestManifestsAreInStep(t *testing.T) {
	for name, args := range map[string][]string{"report-only.yaml": nil, "heal.yaml": {"--set=heal={driver.example.com}"}} {
		path := filepath.Join("../manifests", name)
		want := "# Generated from deploy/helm/csi-medic by \"make manifests\". See docs/daemonset.md.\n"
		for line := range strings.Lines(render(t, args...)) {
			if strings.TrimSpace(line) != "" { // releases of helm differ in these
				want += line
			}
		}
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
		}
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want, string(got), `run "make manifests"`)
	}
}

func TestAlertRulesAreInStep(t *testing.T) {
	want, err := os.ReadFile("../alerts/prometheus-rules.yaml")
	require.NoError(t, err)
	got, err := os.ReadFile("csi-medic/files/prometheus-rules.yaml")
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got), `run "make manifests"`)
}
