package terminal

import (
	"fmt"
	"strings"

	"github.com/csi-medic/csi-medic/internal/printable"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// Verdict is the exit status of "check", as node-problem-detector reads a plugin's.
type Verdict int

// The verdicts.
const (
	Healthy Verdict = iota
	Unhealthy
	CannotLook
)

// maxHeadline is where node-problem-detector cuts a plugin's output by default.
const maxHeadline = 80

// Check shows the outcome of a survey. The first line says it all, briefly.
func (t Terminal) Check(volumes []volume.Volume, err error) Verdict {
	if err != nil {
		t.say("UNKNOWN: cannot look at this node's CSI volumes")
		t.warn("%v", advise(err))
		return CannotLook
	}
	var all, unhealthy, unknown []report.VolumeStatus
	for _, checked := range volumes {
		v := report.DescribeVolume(checked)
		all = append(all, v)
		if v.Condition == volume.Unhealthy {
			unhealthy = append(unhealthy, v)
		} else if v.Condition == volume.Unknown && len(v.Pods) > 0 {
			unknown = append(unknown, v)
		}
	}
	verdict, headline := Healthy, fmt.Sprintf("OK: 0 of %d CSI volumes unhealthy", len(all))
	if len(unhealthy) > 0 {
		v := unhealthy[0]
		verdict, headline = Unhealthy, fmt.Sprintf("UNHEALTHY: %d of %d CSI volumes; %s: %s", len(unhealthy), len(all), v.Reason, v.Handle)
	} else if len(unknown) > 0 {
		verdict, headline = CannotLook, fmt.Sprintf("UNKNOWN: %d of %d CSI volumes cannot be probed: %s", len(unknown), len(all), unknown[0].Handle)
	}
	t.say("%s", shorten(printable.Escape(headline), maxHeadline))

	var rows [][]string
	for _, v := range worstFirst(all) {
		rows = append(rows, []string{v.Handle, v.Driver, string(v.Condition), string(v.Reason), podsOf(v), v.Error})
	}
	t.table("VOLUME\tDRIVER\tCONDITION\tREASON\tPODS\tERROR", rows)
	return verdict
}

// shorten cuts text to at most limit bytes, between characters.
func shorten(text string, limit int) string {
	const mark = "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
