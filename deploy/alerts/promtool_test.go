package alerts

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/test/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

// scrape holds each series' value, as a page of metrics spells them.
type scrape map[string]string

func parseScrape(page string) scrape {
	s := scrape{}
	for line := range strings.Lines(page) {
		if i := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "csi_medic_") {
			s[line[:i]] = strings.TrimSpace(line[i:])
		}
	}
	return s
}

// timeline is one scrape for each minute.
type timeline []scrape

func (tl timeline) then(minutes int, s scrape) timeline {
	return slices.Concat(tl, slices.Repeat(timeline{s}, minutes))
}

// firing counts the alerts of each name, less its prefix.
type firing map[string]int

// requireFiring has promtool evaluate a file's rules over the timeline, and
// requires exactly these alerts in its last minute.
func requireFiring(t *testing.T, rules string, tl timeline, want firing) {
	t.Helper()
	promtool := sandbox.NeedProgram(t, "promtool")
	rules, err := filepath.Abs(rules)
	require.NoError(t, err)
	all := scrape{}
	for _, s := range tl {
		maps.Copy(all, s)
	}
	type object = map[string]any
	var input, samples []object
	for series := range all {
		var values []string
		for i, s := range tl {
			if value, ok := s[series]; ok {
				values = append(values, value)
			} else if i > 0 && tl[i-1][series] != "" {
				values = append(values, "stale")
			} else {
				values = append(values, "_")
			}
		}
		input = append(input, object{"series": series, "values": strings.Join(values, " ")})
	}
	for name, count := range want {
		samples = append(samples, object{"labels": fmt.Sprintf(`{alertname="CSIMedic%s"}`, name), "value": count})
	}
	text, err := yaml.Marshal(object{"rule_files": []string{rules}, "evaluation_interval": "1m", "tests": []object{{
		"interval": "1m", "input_series": input,
		"promql_expr_test": []object{{
			"expr": `count by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": fmt.Sprintf("%dm", len(tl)-1), "exp_samples": samples,
		}},
	}}})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "test.yaml")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	output, err := exec.Command(promtool, "test", "rules", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// mtail returns what the program makes of a log.
func mtail(t *testing.T, log string) scrape {
	t.Helper()
	file := filepath.Join(t.TempDir(), "log")
	require.NoError(t, os.WriteFile(file, []byte(log), 0o600))
	var complaints strings.Builder
	cmd := exec.Command(sandbox.NeedProgram(t, "mtail"), "-one_shot", "-one_shot_format=prometheus", "-logtostderr",
		"-unix_socket="+file+".sock", "-progs=csi-medic.mtail", "-logs="+file)
	cmd.Stderr = &complaints
	page, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	require.NotContains(t, strings.ToLower(complaints.String()), "runtime error")
	return parseScrape(string(page))
}
