package terminal

import (
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/csi-medic/csi-medic/internal/cli/display"
	"github.com/csi-medic/csi-medic/internal/cli/doctor"
)

// Doctor shows the results or, as display.Values, only the Helm values that the failures need.
func (t Terminal) Doctor(results []doctor.Result, output display.Output) error {
	switch output {
	case display.JSON:
		return display.PrintJSON(display.Screen(t), results)
	case display.Values:
		for _, r := range results {
			if r.Level == doctor.Fail && valueLines(r.Values) == nil {
				t.warnf("no value fixes this: %s: %s; %s", r.Topic, r.Found, r.Fix)
			}
		}
		for _, line := range valueLines(doctor.Needed(results)) {
			t.printf("%s", line)
		}
		return nil
	}
	const indent = 24
	for _, r := range results {
		t.printf("%-5s %-18s %s", r.Level, r.Topic, r.Found)
		if r.Level != doctor.OK {
			t.printf("%*s Consequence: %s", indent, "", r.Consequence)
			t.printf("%*s Fix: %s", indent, "", r.Fix)
		}
		for i, line := range valueLines(r.Values) {
			if i == 0 {
				t.printf("%*s Helm values:", indent, "")
			}
			t.printf("%*s   %s", indent, "", line)
		}
	}
	return nil
}

// valueLines returns nil if no value is set.
func valueLines(values doctor.Values) []string {
	text, _ := yaml.Marshal(values) // strings and booleans cannot fail
	if string(text) == "{}\n" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
}
