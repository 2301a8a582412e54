package terminal

import "github.com/csi-medic/csi-medic/internal/cli/doctor"

// Doctor shows the findings, and reports whether none is a failure.
func (t Terminal) Doctor(findings []doctor.Finding, output Output) (fit bool, err error) {
	fit = true
	for _, f := range findings {
		fit = fit && f.Level != doctor.Fail
	}
	if output == JSON {
		return fit, printJSON(t, findings)
	}
	for _, f := range findings {
		t.printf("%-5s %-18s %s", f.Level, f.Topic, f.Found)
		if f.Level != doctor.OK {
			t.printf("%24s Consequence: %s", "", f.Consequence)
			t.printf("%24s Fix: %s", "", f.Fix)
		}
	}
	return fit, nil
}
