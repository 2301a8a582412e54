package nodecondition

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-medic/csi-medic/internal/printable"
	"github.com/csi-medic/csi-medic/internal/sys/mount"
	"github.com/csi-medic/csi-medic/registry/volume"
	"github.com/csi-medic/csi-medic/watcher/event"
)

// Type is the condition's type. Like kubelet's NetworkUnavailable, it is True while something is wrong.
const Type corev1.NodeConditionType = "csi-medic/StorageUnavailable"

const (
	// fewestVolumes tells a driver's or a server's fault from that of one volume.
	fewestVolumes = 2
	// maxNamed bounds the message, which goes to every watcher of the Node.
	maxNamed = 5
)

// condition is the value of the Node's condition. Its zero value stands for none.
type condition struct {
	status          corev1.ConditionStatus
	reason, message string
}

var available = condition{corev1.ConditionFalse, "StorageAvailable", "no CSI driver or server fails as a whole"}

// state is how a volume stands, as evidence about its driver and its server.
type state int

const (
	unknown state = iota
	answering
	failing
)

// evidence is what the last check of a volume found.
type evidence struct {
	state  state
	server string
	// since is when a failing volume's outage opened.
	since time.Time
}

// outages are the reasons that a driver or a server can give all its volumes, and that leave them unusable.
var outages = []event.Reason{
	event.Disconnected, event.Stale, event.Unreachable, event.Unresponsive, event.NotMounted, event.IOError, event.AccessDenied, event.ProbeFileFailed,
}

func evidenceOf(v volume.Volume) (e evidence) {
	if server := v.Subject(nil).Server; !mount.IsTunnel(server) {
		e.server = server
	}
	works := func(m volume.Mount) bool { return m.Kind == volume.Target && !m.Faulty() && !m.Unknown }
	switch {
	case v.Condition == volume.Unknown:
	case v.Condition == volume.Unhealthy && slices.Contains(outages, v.Reason) && !slices.ContainsFunc(v.Mounts, works):
		e.state, e.since = failing, v.Since
	default:
		e.state = answering
	}
	return e
}

// kind is what a group's volumes share.
type kind string

const (
	driver kind = "driver"
	server kind = "server"
)

// group is the volumes of one driver, or of one server.
type group struct {
	kind kind
	name string
}

// tally sums up a group.
type tally struct {
	answers bool
	// failures holds when each failing volume's outage opened.
	failures []time.Time
}

func tallies(volumes map[volume.ID]evidence) map[group]tally {
	all := map[group]tally{}
	for id, e := range volumes {
		for _, g := range []group{{driver, id.Driver}, {server, e.server}} {
			if g.name == "" || g.name == volume.UnknownDriver {
				continue
			}
			t := all[g]
			if t.answers = t.answers || e.state == answering; e.state == failing {
				t.failures = append(t.failures, e.since)
			}
			all[g] = t
		}
	}
	return all
}

// decide returns the groups that fail as a whole, and when the next may come to. One that
// failed before goes on failing until one of its volumes answers, or none is left.
func decide(volumes map[volume.ID]evidence, before map[group]bool, after time.Duration, now time.Time) (failed map[group]bool, next time.Time) {
	failed = map[group]bool{}
	for g, t := range tallies(volumes) {
		switch {
		case t.answers:
		case before[g]:
			failed[g] = true
		case len(t.failures) >= fewestVolumes:
			slices.SortFunc(t.failures, time.Time.Compare)
			if due := t.failures[fewestVolumes-1].Add(after); !due.After(now) {
				failed[g] = true
			} else if next.IsZero() || due.Before(next) {
				next = due
			}
		}
	}
	return failed, next
}

// describe takes its reason from a server if one fails, since that explains its driver's failure too.
func describe(failed map[group]bool) condition {
	if len(failed) == 0 {
		return available
	}
	groups := slices.SortedFunc(maps.Keys(failed), func(a, b group) int {
		return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(a.name, b.name))
	})
	var names []string
	for _, g := range groups[:min(len(groups), maxNamed)] {
		names = append(names, fmt.Sprintf("%s %s", g.kind, printable.Escape(g.name)))
	}
	if more := len(groups) - maxNamed; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	reason := map[kind]string{driver: "DriverFailing", server: "ServerFailing"}[groups[0].kind]
	return condition{corev1.ConditionTrue, reason, "no volume on this node works of " + strings.Join(names, ", ")}
}
