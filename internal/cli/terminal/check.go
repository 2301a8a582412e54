package terminal

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csi-medic/csi-medic/internal/printable"
	"github.com/csi-medic/csi-medic/internal/report"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// CheckStatus is the exit status of "check", as node-problem-detector reads a plugin's.
type CheckStatus int

// The statuses. An impaired volume counts as Unhealthy, unless its pods ignore their faults.
const (
	Healthy CheckStatus = iota
	Unhealthy
	CannotTell
)

// maxHeadline is where node-problem-detector cuts a plugin's output by default.
const maxHeadline = 80

// Check shows the outcome of a survey. The first line sums it up.
func (t Terminal) Check(volumes []volume.Volume, err error) CheckStatus {
	if err != nil {
		t.printf("UNKNOWN: cannot check this node's CSI volumes")
		t.warnf("%v", advise(err))
		return CannotTell
	}
	var all []report.VolumeStatus
	for _, v := range volumes {
		all = append(all, report.DescribeVolume(v))
	}
	status, headline := sumUp(all)
	t.printf("%s", shorten(printable.Escape(headline), maxHeadline))

	var rows [][]string
	for _, v := range worstFirst(all) {
		rows = append(rows, []string{v.Handle, v.Driver, string(v.Condition), string(v.Reason), podsOf(v), v.Error})
	}
	t.table("VOLUME\tDRIVER\tCONDITION\tREASON\tPODS\tERROR", rows)
	t.showPodFaults(all, time.Now())
	return status
}

func sumUp(all []report.VolumeStatus) (_ CheckStatus, headline string) {
	var unhealthy, impaired, unknown []report.VolumeStatus
	for _, v := range all {
		v.PodFaults = slices.DeleteFunc(slices.Clone(v.PodFaults), func(f report.PodFault) bool { return f.Ignored })
		switch {
		case v.Condition == volume.Unhealthy:
			unhealthy = append(unhealthy, v)
		case len(v.PodFaults) > 0:
			impaired = append(impaired, v)
		case v.Condition == volume.Unknown && len(v.Pods) > 0:
			unknown = append(unknown, v)
		}
	}
	switch {
	case len(unhealthy) > 0:
		v := unhealthy[0]
		return Unhealthy, fmt.Sprintf("UNHEALTHY: %d of %d CSI volumes; %s: %s", len(unhealthy), len(all), v.Reason, v.Handle)
	case len(impaired) > 0:
		v := impaired[0]
		return Unhealthy, fmt.Sprintf("IMPAIRED: %d of %d CSI volumes fail a pod; %s: %s", len(impaired), len(all), v.PodFaults[0].Cause, v.Handle)
	case len(unknown) > 0:
		v := unknown[0]
		headline = fmt.Sprintf("UNKNOWN: %d of %d CSI volumes cannot be probed: %s: %s", len(unknown), len(all), v.Handle, v.Error)
		return CannotTell, strings.TrimSuffix(headline, ": ")
	default:
		return Healthy, fmt.Sprintf("OK: 0 of %d CSI volumes unhealthy", len(all))
	}
}

// shorten cuts text to at most limit bytes, between characters.
func shorten(text string, limit int) string {
	const mark = "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
